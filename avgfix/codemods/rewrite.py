"""One file and its fixes to the file's new bytes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from avgfix.analysis.findings import Fix
from avgfix.analysis.module import Module
from avgfix.analysis.resolver import Resolver
from avgfix.analysis.source import Source
from avgfix.codemods import selfcheck
from avgfix.codemods.edits import splice
from avgfix.codemods.import_order import ImportWriter
from avgfix.codemods.imports import HelperImports
from avgfix.codemods.sites import SiteEditor
from avgfix.codemods.unused_imports import drop_imports, orphaned_names
from avgfix.config import formatter_line_length


class Rewrite(NamedTuple):
    data: bytes
    imported: set[str]  # the helpers that the file now imports and did not before


def rewrite(resolver: Resolver, module: Module, fixes: Iterable[Fix], helper_module: str) -> Rewrite:
    source = module.source
    line_length = formatter_line_length(os.path.dirname(module.path)) or _apparent_line_length(source)
    editor = SiteEditor(module, line_length)
    imports = HelperImports(resolver, ImportWriter(resolver.project, module, helper_module, line_length))
    for fix in map(editor.feasible, fixes):
        editor.add(fix, imports.require(fix.name, editor.node(fix)))
    after = Source(source.path, source.encode(splice(source.text, [*editor.edits, *imports.edits()])))
    orphans = orphaned_names(resolver, module, editor.removed)
    after = drop_imports(after, orphans)
    selfcheck.verify(editor, after, helper_module, {name for name, _ in orphans})
    return Rewrite(after.data, imports.helpers)


def _apparent_line_length(source: Source) -> int:
    """Guess the limit from the lines that a formatter could have broken, so not long strings or comments."""
    longest = max(
        (len(line.rstrip()) for line in source.lines if not re.search(r"""#|://|["'].{30}""", line)), default=0
    )
    return 88 if longest <= 88 else 100 if longest <= 100 else 120
