"""Trees that a tool has made from another tree, and that a write in place would spoil."""

from __future__ import annotations

import glob
import os

from avgfix.errors import FileError
from avgfix.tree.layout import LEDGER, upwards
from avgfix.tree.ledger import copy_around

_LINKS = "__editable__."  # how setuptools starts the name of its tree of links, for `editable_mode=strict`


def require_its_own_source(path: str) -> None:
    """Raise if a file lies in a patched copy, or in a tree of links to a checkout."""
    if copy := copy_around(path):
        raise FileError(
            path,
            f"this is in a patched copy, so nothing was written. Make the copy again, with `--to {copy.folder}`. "
            f"To keep it as a tree of your own instead, delete {LEDGER} there",
        )
    for folder in upwards(path):
        build, name = os.path.split(folder)
        if name.startswith(_LINKS) and os.path.basename(build) == "build":
            raise FileError(
                path,
                "this is in the links of a strict editable install, so nothing was written. "
                f"Patch the checkout, {os.path.dirname(build)}, by its path, and then run `pip install -e` again",
            )


def has_a_tree_of_links(package: str) -> bool:
    """Tell whether the checkout around a package has a strict editable install, which sees no file that is added."""
    return any(glob.glob(os.path.join(glob.escape(folder), "build", f"{_LINKS}*")) for folder in upwards(package))
