"""What `revert` says if it has undone nothing: fixes that came by git, or in a patched copy, have no undo record."""

from __future__ import annotations

import os

from avgfix.analysis.project.project import Project
from avgfix.config import Options, settings_for
from avgfix.errors import AvgfixError
from avgfix.runs.listing import named
from avgfix.runs.targets import Targets
from avgfix.tree.discovery import discover
from avgfix.tree.helper_imports import helper_imports
from avgfix.tree.layout import Layout
from avgfix.tree.stamp import COPY, names_the_plugin

_WAY_OUT = "with git, or install the package again"


def require_no_patched_files(targets: Targets) -> list[str]:
    """Raise if there are any. Return a note on those that a person may have written as they are."""
    layout = Layout()
    project = Project(discover(targets.paths, (), layout), layout, None)
    patched: list[str] = []
    doubtful: list[str] = []
    for path in sorted(project.files.targets):
        if project.is_stamped(path):
            continue
        data = project.searchable(path)
        modules = helper_imports(data)
        if modules is None:  # it does not parse
            (patched if COPY.encode() in data else doubtful).append(path)
        elif any(helpers and not _is_the_trees_own(project, path, module) for module, helpers in modules.items()):
            patched.append(path)
        elif any(modules.values()):
            doubtful.append(path)
    if patched:
        files = named(map(targets.display, patched))
        raise AvgfixError(f"undo the fixes in {files} {_WAY_OUT}. avgfix has no record of them, and reverted nothing")
    if not doubtful:
        return []
    files = named(map(targets.display, doubtful))
    return [f"avgfix has no record of the helpers in {files}. If a patch has put them there, undo it {_WAY_OUT}"]


def _is_the_trees_own(project: Project, importer: str, module: str) -> bool:
    """A person may have written such a module's function and its import, unless the settings name it as `helper`."""
    if names_the_plugin(module) or module == settings_for([importer], Options()).helper:
        return False
    return module.startswith(".") or bool(project.locate(os.path.dirname(importer), module))
