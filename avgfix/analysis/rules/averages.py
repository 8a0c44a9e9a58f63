"""Follows each source of AVG, and sorts the facts for the AVG rules."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field

from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.rules.sources import sources, uses_of_the_class
from avgfix.analysis.semantic.facts import Carry, Fact, Use
from avgfix.analysis.semantic.flow import Flow
from avgfix.analysis.semantic.references import TooCommonError
from avgfix.analysis.semantic.values import UNKNOWN, Place, external_names, is_standard
from avgfix.analysis.syntax.nodes import Function, last_name
from avgfix.analysis.torch_api import names

_REDUCTION = re.compile("|".join([*names.TELLING_COLLECTIVES, "allreduce"]), re.IGNORECASE)


@dataclass
class Journey:
    """What became of one source."""

    source: Place
    is_known: bool  # the source is torch's AVG, and not a mere namesake
    is_used: bool = False  # it is surely compared, printed or given to a helper
    sinks: list[Fact] = field(default_factory=list)  # it is passed to torch's collective or to a helper
    exits: list[Fact] = field(default_factory=list)  # it is surely handed to code outside the tree
    losses: list[Fact] = field(default_factory=list)  # it goes where it cannot be followed, and may come back


def journeys(scan: Scan) -> list[Journey]:
    found = [_travel(scan, Journey(place, is_known)) for place, is_known in sources(scan).items()]
    for fact in scan.shared(uses_of_the_class):
        if fact.is_past_a_bound:  # any file may pick AVG from it
            loss = fact._replace(held=fact.held.doubted())
            found.append(Journey(Place(fact.module, fact.node), is_known=True, losses=[loss]))
    return found


def _travel(scan: Scan, journey: Journey) -> Journey:
    is_the_helpers_own = scan.is_trusted(*journey.source)

    def goes_on(carry: Carry) -> bool:
        """What the helpers do with their own AVG is their business. It is followed only where other code reads it."""
        return not (
            is_the_helpers_own and _is_passed_in_a_function(carry) and scan.is_trusted(carry.module, carry.node)
        )

    flow = Flow(scan.references, goes_on).add(*journey.source)
    for fact in flow:
        opened = fact.attribute if fact.use is Use.OPENED else None
        if is_the_helpers_own and scan.is_trusted(fact.module, fact.node):
            continue
        if fact.use in (Use.TESTED, Use.IDENTIFIED) or opened == "name":
            journey.is_used |= fact.held.is_sure
        elif opened in ("op", "value") or names.is_op_enum(fact.callee):  # the result is AVG again
            flow.add(fact.module, fact.node, fact.held)
        elif names.collective(fact.callee) or names.functional(fact.callee) or names.is_helper(fact.callee):
            journey.is_used |= names.is_helper(fact.callee)
            journey.sinks.append(fact)
        elif journey.is_known:
            _note_an_end(scan, journey, fact)
        elif fact.is_past_a_bound:  # its collectives would have been fixed
            journey.losses.append(fact._replace(held=fact.held.doubted()))
    return journey


def _is_passed_in_a_function(carry: Carry) -> bool:
    is_passed = isinstance(carry.module.parent[carry.node], ast.Call | ast.keyword | ast.Starred)
    return is_passed and isinstance(carry.module.scope(carry.node), Function)


def _note_an_end(scan: Scan, journey: Journey, fact: Fact) -> None:
    if fact.use is Use.STORED and fact.attribute != "reduceOp":
        return  # the flow goes on to the attribute's readers
    is_outside = fact.use is Use.STORED or (fact.use is Use.PASSED and not is_standard(fact.callee))
    if fact.held.is_sure and (is_outside or _may_call_a_collective(scan, fact)):
        journey.exits.append(fact)
    if not (fact.held.is_sure and is_outside):
        journey.losses.append(fact)


def _may_call_a_collective(scan: Scan, fact: Fact) -> bool:
    """Recognise `Thread(target=all_reduce, ...)`, and a callback that is given an op or is known to be a library's."""
    if fact.use is Use.PASSED:
        return any(_REDUCTION.search(last_name(part)) for part in ast.walk(fact.node))
    if not fact.argument or isinstance(callee := fact.argument.callee, ast.Attribute):
        return False
    given = callee.args if isinstance(callee, ast.Call) else []
    if any("torch.distributed" in scan.resolver.names(fact.module, part) for part in given):
        return True  # such as `getattr(dist, name)`
    try:
        origins = scan.references.origins(fact.module, callee)
    except TooCommonError:  # it is reported as a loss instead
        return False
    return origins >= UNKNOWN and (fact.argument.keyword == "op" or bool(external_names(origins)))
