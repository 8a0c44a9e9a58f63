"""The note for a tree that has helpers from another module than this run's, and how to keep to that one."""

from __future__ import annotations

from dataclasses import replace

from avgfix.config import Settings
from avgfix.errors import AvgfixError
from avgfix.runs.run import Plan, Run, work_of
from avgfix.tree.helper_imports import helper_imports
from avgfix.tree.stamp import PLUGIN, is_a_copy, names_the_plugin


def plan_with_advice(run: Run) -> Plan:
    """Plan for a person to read. That can take a second plan, to try the advice."""
    plan = run.plan()
    others = work_of(plan).other_helpers
    if not others:
        return plan
    settings = run.settings
    note = f"the tree uses another helper, {' and '.join(sorted(others))}. New fixes use {_this_runs(settings)}"
    if advice := _how_to_keep(run, plan):
        note += f". To keep to the other, {advice}"
    return replace(plan, after=replace(plan.after, notes=(*plan.after.notes, note)))


def _this_runs(settings: Settings) -> str:
    if not settings.helper:
        return "a copy of the plugin"
    source = "`helper` in pyproject.toml" if settings.helper == settings.stored_helper else "--helper"
    return f"{settings.helper}, which {source} names"


def _how_to_keep(run: Run, plan: Plan) -> str | None:
    """There is no advice where no one setting would serve all the files."""
    settings = run.settings
    others = work_of(plan).other_helpers
    is_from_a_flag = settings.helper != settings.stored_helper
    if any(map(is_a_copy, others)):
        if not all(map(names_the_plugin, others)):  # scripts get the installed plugin
            return None
        steps = ["leave out --helper"] if is_from_a_flag else []
        steps += ["remove `helper` from pyproject.toml"] if settings.stored_helper else []
        return " and ".join(steps)
    module, *more = others
    if more or not _would_work(run, plan, module):
        return None
    if module == settings.stored_helper:
        return "leave out --helper"
    is_from_the_file = settings.stored_helper and not is_from_a_flag
    step = f'set `helper = "{module}"` there' if is_from_the_file else f"pass --helper {module}"
    return step if module == PLUGIN else f"test it with `avgfix doctor --helper {module}`, and {step}"


def _would_work(run: Run, plan: Plan, module: str) -> bool:
    if module.startswith("."):
        return False
    other = work_of(plan).other_helpers[module]
    try:
        trial = run.with_settings(replace(run.settings, helper=module)).plan()
    except AvgfixError:
        return False
    if trial.after.errors or trial.after.exit_code() > plan.after.exit_code():
        return False
    if other.is_at_hand:  # then the plan has shown that it has each helper
        return True
    needed = ((helper_imports(change.after) or {}).get(module, set()) for change in work_of(trial).changes)
    return all(helpers <= other.helpers for helpers in needed)
