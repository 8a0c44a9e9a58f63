"""The layers import one way, and the analysis knows every kind of node of the running Python."""

import ast
import re
import sys
from pathlib import Path

from avgfix.analysis.syntax.tree import BINDERS
from tests.support import ROOT
from tests.support.processes import run


def test_layers():
    output = run([Path(sys.executable).with_name("lint-imports"), "--no-cache"], cwd=ROOT).stdout
    assert "4 kept, 0 broken" in output


def kinds_with_a_field_of(field_type):
    """Read Python's grammar from the docstrings of `ast`, such as `Return(expr? value)`."""
    kinds = [kind for kind in vars(ast).values() if isinstance(kind, type) and issubclass(kind, ast.AST)]
    signature = rf"(\w+)\((?:[^)]*, )?{field_type}[?*]* "
    return {kind for kind in kinds if (match := re.match(signature, kind.__doc__ or "")) and match[1] == kind.__name__}


def test_each_node_that_holds_a_name_is_a_binder_or_known_not_to_be():
    reads_or_declares = {"Name", "Attribute", "keyword", "ImportFrom", "Global", "Nonlocal", "MatchClass"}
    binds_only_types = {"TypeVar", "ParamSpec", "TypeVarTuple"}
    others = {kind.__name__ for kind in kinds_with_a_field_of("identifier") - BINDERS}
    assert others - binds_only_types == reads_or_declares


def test_a_plain_check_loads_only_what_it_uses(verl):
    lines = run([sys.executable, "-X", "importtime", "-m", "avgfix", "check", verl], expect=1).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "avgfix.analysis.engine" in loaded
    assert not loaded & {"libcst", "importlib.metadata", "json", "avgfix.codemods", "avgfix.tree.transaction"}
