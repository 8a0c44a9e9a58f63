from .cycle_a import *
from .cycle_a import loop
from .sharding import wrap as cyclic
