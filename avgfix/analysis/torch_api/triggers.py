"""What a file must hold to name one of torch's ops, collectives or sharders. The names come from the table."""

from avgfix.analysis.project.triggers import NOT_PROSE, Trigger, word
from avgfix.analysis.torch_api import table

# ---- Ops ----

AVG = word("AVG")
AVG_TEXT = Trigger(b"vg", rb"""vg(?<=["'][aA]vg)["']""")  # "avg" or "Avg", in quotes
OP_ENUM = (
    word("ReduceOp", rb"(?!\.(?:SUM|MAX|MIN|PRODUCT|BAND|BOR|BXOR|PREMUL_SUM)\b)"),
    Trigger(b"reduce_op", rb"getattr\(\s*[\w.]*\breduce_op\s*,"),
)
PREMUL_SUM = (Trigger(b"PREMUL_SUM", b""), Trigger(b"_premul_sum", b""))

COALESCING = Trigger(b"_coalescing", rb"_start_coalescing|_coalescing_manager")

# ---- Functions that take their op by name ----

_FUNCTIONAL_NAMES = b"|".join(collective.name.encode() for collective in table.FUNCTIONAL_COLLECTIVES)
_IMPORTS_ONE_OTHER_NAME = rb" import (?!\w*(?:%b))\w+[\r\n]" % _FUNCTIONAL_NAMES
TAKES_OP_NAMES = (
    Trigger(b"functional", rb"functional(?:_collectives(?!%b)|(?<=c10d_functional))" % _IMPORTS_ONE_OTHER_NAME),
    Trigger(b"Partial", rb"Partial(?:\((?!\))| as )"),
    Trigger(b"symm", rb"symm(?:etric)?_mem\b"),
)

# ---- Collectives that are called with an op which may not be known, or that get another name ----

DISTRIBUTED = Trigger(b"dist", rb"\.distributed|import\b.*\bdist(?:ributed)?\b")
_NOT_FUNCTOOLS = rb"(?<!functools\.reduce)"
_DOTTED_NAME = rb"[\w.]+"  # matches `self.loss`, and not `losses[0]`
_OTHER_KEYWORD = rb"(?:group|async_op)=%b" % _DOTTED_NAME  # matches `group=dp`, and not `op=how`
_WRITTEN_OP = rb"(?:op=)?[\w.]*ReduceOp\.\w+"  # matches `op=dist.ReduceOp.MAX`, and not `op=self.op`
_PLAIN_ARGUMENT = rb",\s*(?:%b|%b)\s*" % (_OTHER_KEYWORD, _WRITTEN_OP)  # matches `, group=dp`, and not `, how`
# This matches `(loss, group=dp)`, whose op is known, and not `(loss, how)`.
_PLAIN_CALL = rb"\(\s*%b\s*(?:%b)*,?\s*\)" % (_DOTTED_NAME, _PLAIN_ARGUMENT)
_NO_PLAIN_CALL = rb"(?!%b)" % _PLAIN_CALL
_AS_IN_CODE = rb"(?:\s*[(,)#]| as | if | else | or |[\r\n])"  # follows the name in `reduce(x`, and not in `reduce the`
COLLECTIVES = tuple(
    word(collective.name, _NOT_FUNCTOOLS + _NO_PLAIN_CALL + _AS_IN_CODE) for collective in table.COLLECTIVES
)

# ---- Sharders ----


def _naming(sharder: table.Sharder) -> Trigger:
    if sharder.is_common_word:
        return Trigger(sharder.module.encode(), b"")
    not_in_a_path = rb"(?!(?<=/%b)[,./])" % sharder.name.encode()
    return word(sharder.name, NOT_PROSE + not_in_a_path)


def method_named(name: str) -> Trigger:
    return Trigger(name.encode(), rb"[ \t]def\s+%b\b" % name.encode())


SHARDERS = {sharder.name: _naming(sharder) for sharder in table.SHARDERS}
FORCE_SUM = Trigger(b"force_sum", rb"""[."']\s*(?:set_)?force_sum_reduction_for_comms""")

# ---- The plugin's helpers, also behind a prefix ----

HELPERS = (
    Trigger(b"vg", rb"all_reduce_avg\b"),  # apart, since `re` is quick only where a pattern starts with a literal
    Trigger(b"vg", rb"with_safe_avg\b"),
    Trigger(b"force_sum", rb"with_force_sum\b|%b\b" % table.FORCE_SUM.encode()),
    Trigger(b"safe_", b"|".join(rb"%b\b" % collective.helper.encode() for collective in table.COLLECTIVES)),
)

# ---- Files that are not parsed ----

# Groups of words, of which one group must be there whole.
IN_ANY_FORMAT = (
    (b"ReduceOp", b"AVG"),
    (b"all_reduce", b"AVG"),
    (b"reduce_scatter", b"AVG"),
    (b"functional_collectives", b"avg"),
    (b"c10d_functional", b"avg"),
    (b"torch.distributed", b"Partial", b"avg"),
    *((trigger.needle,) for trigger in SHARDERS.values()),
)
