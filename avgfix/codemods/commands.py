"""The codemods for LibCST's own runner. They import from `avgfix.plugin`, and copy nothing."""

from __future__ import annotations

import builtins
import os
from dataclasses import dataclass, fields
from typing import ClassVar

import libcst as cst
from libcst.codemod import CodemodCommand, SkipFile

from avgfix.analysis.engine import analyse
from avgfix.analysis.project.project import Project
from avgfix.analysis.rules.registry import RULES
from avgfix.codemods.planner import Planner
from avgfix.tree.discovery import Files, absolute, discover
from avgfix.tree.layout import Layout
from avgfix.tree.stamp import PLUGIN
from avgfix.tree.transaction import read_if_present

__all__ = ["AllReduceAvg", "ForceSumReduction"]


@dataclass(frozen=True)
class _ExactModule(cst.Module):
    """A module that prints the bytes that it was parsed from, until it is changed. LibCST's own does not always."""

    data: builtins.bytes = b""

    @property
    def bytes(self) -> builtins.bytes:
        printed = super().bytes
        return self.data if _prints_as(self.data, printed) else printed


def _prints_as(data: bytes, printed: bytes) -> bool:
    try:
        return data == printed or cst.parse_module(data).bytes == printed
    except (cst.ParserSyntaxError, SyntaxError, UnicodeError):
        return False


class _Command(CodemodCommand):
    """Runs one family of rules on the tree that it is given. The files around that one are read as context."""

    FAMILY: ClassVar[str]

    def transform_module_impl(self, tree: cst.Module) -> cst.Module:
        layout = Layout()
        path = absolute(self.context.filename or "<input>.py")
        saved = read_if_present(path)
        given = tree.bytes
        # The file itself has details of layout that the tree has lost, and counts if the tree is still that file's.
        data = saved if saved is not None and _prints_as(saved, given) else given
        files = Files([path], {path}) if saved is None else discover([path], (), layout)
        project = Project(files, layout, PLUGIN, {path: data})
        sites = analyse(project, frozenset(code for code in RULES if code.startswith(self.FAMILY)), os.path.relpath)
        planner = Planner(project, os.path.relpath)
        planner.plan(sites)
        if errors := [*project.errors.values(), *planner.errors]:
            raise errors[0]
        for finding in (site.finding for site in sites if not site.finding.fixable):
            self.warn(f"line {finding.line}: {finding.code} {finding.message}")
        if not planner.changes:
            if data != given:
                raise SkipFile("nothing to change, and LibCST would not print this file back as it is")
            return tree
        if saved is not None and (os.path.islink(path) or os.stat(path).st_nlink > 1):
            raise SkipFile("run `avgfix apply` on this file: it is a link, and LibCST's runner would write through it")
        after = planner.changes[0].after
        parsed = cst.parse_module(after)
        parts = {part.name: getattr(parsed, part.name) for part in fields(parsed) if part.init}
        return parsed if parsed.bytes == after else _ExactModule(**parts, data=after)


class AllReduceAvg(_Command):
    DESCRIPTION = "Rewrites collectives that use ReduceOp.AVG to the helpers in avgfix.plugin."
    FAMILY = "AVG"


class ForceSumReduction(_Command):
    DESCRIPTION = "Sets force-sum after every fully_shard, so that FSDP2 does not use ReduceOp.AVG."
    FAMILY = "FSDP"
