from .cycle_b import *
from .cycle_b import loop
