"""Follows each source of AVG, and keeps the facts that the AVG rules judge."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field

from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.rules.sources import Form, sources
from avgfix.analysis.semantic.facts import ITERATED, Fact, Use
from avgfix.analysis.semantic.flow import TOO_WIDE, Flow
from avgfix.analysis.semantic.tracked import Certainty, Tracked
from avgfix.analysis.semantic.values import Place
from avgfix.analysis.syntax.nodes import last_name
from avgfix.analysis.torch_api import names

_KEEPS_A_NAME = ("lower", "upper", "casefold", "strip", "split", "rsplit", "rpartition", "removeprefix", "value", None)
_REDUCTION = re.compile(r"reduce|sync|comm|scatter", re.IGNORECASE)


@dataclass
class Journey:
    """What became of one source."""

    source: Place
    value: Tracked
    is_used: bool = False  # it is surely compared, printed or given to a helper
    is_cut_short: bool = False  # by the limit on work
    sinks: list[Fact] = field(default_factory=list)  # it is passed to torch or to a helper
    escapes: list[Fact] = field(default_factory=list)  # those that are sure, or look like a reduction
    doubt: Fact | None = None  # the first of the other escapes. They can be many, and one is enough to warn.


def journeys(scan: Scan) -> list[Journey]:
    return [_travel(scan, Journey(place, value)) for place, value in sources(scan).items()]


def _travel(scan: Scan, journey: Journey) -> Journey:
    flow = Flow(scan.steps).add(*journey.source, journey.value)
    for fact in flow:
        use, module, node, value, detail, _ = fact
        is_sure = value.certainty is Certainty.SURE
        journey.is_cut_short |= detail == TOO_WIDE
        if use in (Use.TESTED, Use.IDENTIFIED, Use.PRINTED):
            journey.is_used |= is_sure or journey.value.certainty is not Certainty.SURE
            if use is Use.PRINTED and (value.certainty > Certainty.FAINT or value.kind is Form.TEXT):
                flow.add(module, node, Tracked(Form.TEXT, Certainty.FAINT))
        elif use is Use.OPENED and detail == "name":
            journey.is_used |= is_sure
            flow.add(module, node, value._replace(kind=Form.TEXT))
        elif use is Use.OPENED and detail != ITERATED:
            if value.certainty > Certainty.FAINT or detail in _KEEPS_A_NAME:
                flow.add(module, module.call_of(node) or node, value)
        elif use is Use.PASSED and names.is_op_enum(detail or "") and value.kind is Form.OP:
            flow.add(module, node, value)
        elif use is Use.PASSED and detail and _is_sink(detail):
            journey.is_used |= names.is_helper(detail)
            journey.sinks.append(fact)
        elif value.certainty > Certainty.FAINT and (use is not Use.STORED or detail == "reduceOp"):
            if is_sure or _looks_like_a_reduction(fact):
                journey.escapes.append(fact)
            else:
                journey.doubt = journey.doubt or fact
    return journey


def _is_sink(callee: str) -> bool:
    return bool(names.collective(callee)) or names.takes_op_by_name(callee) or names.is_helper(callee)


def _looks_like_a_reduction(fact: Fact) -> bool:
    if not fact.argument or fact.value.layers or not isinstance(fact.node, ast.Call):
        return False
    return fact.argument.keyword in ("op", "reduce_op") or bool(_REDUCTION.search(last_name(fact.argument.callee)))
