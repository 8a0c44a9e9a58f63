"""The codemods for LibCST's own runner. They import from `avgfix.plugin`, and copy nothing."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import ClassVar

import libcst as cst
from libcst.codemod import CodemodCommand, SkipFile

from avgfix.analysis.engine import analyse
from avgfix.analysis.project import Project
from avgfix.analysis.torch_names import PLUGIN
from avgfix.codemods.planner import Planner
from avgfix.tree.discovery import Files, absolute, discover
from avgfix.tree.layout import Layout

__all__ = ["AllReduceAvg", "ForceSumReduction"]


@dataclass(frozen=True)
class _ExactModule(cst.Module):
    """A module that prints the bytes that it was made from, which LibCST's own printing does not always do."""

    data: bytes = b""

    @property
    def bytes(self) -> bytes:
        return self.data


class _Command(CodemodCommand):
    CODES: ClassVar[frozenset[str]]

    def transform_module_impl(self, tree: cst.Module) -> cst.Module:
        layout, filename = Layout(), self.context.filename
        if filename and os.path.isfile(filename):
            project = Project(discover([filename], (), layout), layout, PLUGIN)
            path = absolute(filename)
        else:  # standard input, or a test
            path = absolute("<input>.py")
            project = Project(Files([path], {path}), layout, PLUGIN, {path: tree.bytes})
        sites = analyse(project, self.CODES, os.path.relpath)
        planner = Planner(project)
        planner.plan(sites)
        for error in (*project.errors.values(), *planner.errors):
            raise error
        for site in sites:
            if not site.fix:
                self.warn(f"line {site.finding.line}: {site.finding.code} {site.finding.message}")
        if not planner.changes and filename:
            if project.read(path) != tree.bytes:
                raise SkipFile("nothing to change, and LibCST would not print this file back as it is")
            return tree
        data = planner.changes[0].after if planner.changes else tree.bytes
        parsed = cst.parse_module(data)
        if parsed.bytes == data:
            return parsed
        return _ExactModule(body=parsed.body, encoding=parsed.encoding, data=data)


class AllReduceAvg(_Command):
    DESCRIPTION = "Rewrites collectives that use ReduceOp.AVG to the helpers in avgfix.plugin."
    CODES = frozenset({"AVG001", "AVG002", "AVG003", "AVG004", "AVG005"})


class ForceSumReduction(_Command):
    DESCRIPTION = "Sets force-sum after every fully_shard, so that FSDP2 does not use ReduceOp.AVG."
    CODES = frozenset({"FSDP001", "FSDP002"})
