from .comm import MEAN as DEFAULT_OP
from .sharding import *
