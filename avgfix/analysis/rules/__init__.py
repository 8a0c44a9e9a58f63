"""The rules, one to a module. A new rule is listed here, and has a section in docs/rules.md."""

from avgfix.analysis.rules import avg001, avg002, avg003, avg004, avg005, fix001, fix002, fsdp001, fsdp002

RULES = {
    module.RULE.code: module.RULE
    for module in (avg001, avg002, avg003, avg004, avg005, fsdp001, fsdp002, fix001, fix002)
}
