"""The rules, in the order in which the manual lists them."""

from avgfix.analysis.rules import (
    avg001,
    avg002,
    avg003,
    avg004,
    avg005,
    avg006,
    avg007,
    fix001,
    fix002,
    fsdp001,
    fsdp002,
    fsdp003,
)

_MODULES = (avg001, avg002, avg003, avg004, avg005, avg006, avg007, fsdp001, fsdp002, fsdp003, fix001, fix002)
RULES = {module.RULE.code: module.RULE for module in _MODULES}
