"""Installs the guard and the import hook when it is imported, for the packages in AVGFIX_PACKAGES, or else for verl.

verl imports it if VERL_USE_EXTERNAL_MODULES names it.
"""

import os

from avgfix.hook import install

install(*os.environ.get("AVGFIX_PACKAGES", "").replace(",", " ").split())
