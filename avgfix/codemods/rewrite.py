"""One file and its fixes to the file's new bytes."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from avgfix.analysis.findings import Fix
from avgfix.analysis.rules.scan import references_for
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import last_name, root_of
from avgfix.analysis.syntax.source import Source
from avgfix.codemods import selfcheck
from avgfix.codemods.homes.choice import HelperSource, Homes
from avgfix.codemods.imports.order import ImportWriter
from avgfix.codemods.imports.placement import HelperImports
from avgfix.codemods.imports.unused import drop_imports, orphaned_names
from avgfix.codemods.sites.editing import SiteEditor
from avgfix.codemods.sites.steps import steps_for
from avgfix.config import formatter_line_length


class Rewrite(NamedTuple):
    data: bytes
    origin: HelperSource
    needs: dict[str, set[str]]  # the helpers that the new calls need, each with its keywords
    removed: set[str]  # the global names that the rewritten calls no longer read
    notes: list[str]  # what the file now needs, each to follow its name


def rewrite(homes: Homes, module: Module, fixes: Iterable[Fix]) -> Rewrite:
    references = references_for(homes.project)
    source = module.source
    configured_length = formatter_line_length(os.path.dirname(module.path), homes.project.overlay)
    line_length = configured_length or _apparent_line_length(source)
    steps = list(steps_for(references, module, fixes))
    keywords: defaultdict[str, set[str]] = defaultdict(set)
    for step in steps:
        keywords[step.helper].update(step.keywords(module))
    origin = homes.origin(module, [step.node for step in steps])
    writer = ImportWriter(homes.project, module, origin.modules, line_length)
    imports = HelperImports(references.resolver, writer, origin.proofs)
    steps = [step for step in imports.provide(steps) if step.changes_the_site]
    site_edits, steps = SiteEditor(module, line_length).edit(steps)
    after = source.edited([*imports.edits(), *site_edits])
    removed = [expression for step in steps for expression in step.removed]
    orphans = orphaned_names(references.resolver, module, removed, imports.neighbours)
    after = drop_imports(after, orphans)
    selfcheck.verify(module, steps, after, origin.modules, {name for name, _ in orphans})
    notes = imports.notes
    if origin.note and imports.helpers:
        notes = [origin.note, *notes]
    needs = {helper: used for helper, used in keywords.items() if used or helper in imports.helpers}
    return Rewrite(after.data, origin, needs, {last_name(root_of(node)) for node in removed}, notes)


def _apparent_line_length(source: Source) -> int:
    """Guess the limit from the lines that a formatter could have broken, so not long strings or comments."""
    breakable = (line for line in source.lines if not re.search(r"""#|://|["'].{30}""", line))
    longest = max((len(line.rstrip()) for line in breakable), default=0)
    for usual_limit in (88, 100):
        if longest <= usual_limit:
            return usual_limit
    return 120
