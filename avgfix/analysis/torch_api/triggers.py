"""What a file must hold to name one of torch's ops, collectives or sharders."""

from avgfix.analysis.project.triggers import NOT_PROSE, Trigger, word

_NOT_ONE_OTHER_NAME = rb"(?! import (?!\w*reduce)\w+[\r\n])"

AVG = word("AVG")
AVG_TEXT = Trigger(b"vg", rb"""vg(?<=["'][aA]vg)["']""")
OP_ENUM = (
    word("ReduceOp", rb"(?!\.(?:SUM|MAX|MIN|PRODUCT|BAND|BOR|BXOR|PREMUL_SUM)\b)"),
    Trigger(b"reduce_op", rb"getattr\(\s*[\w.]*\breduce_op\s*,"),
)
FUNCTIONAL = Trigger(b"functional", rb"functional(?:_collectives%b|(?<=c10d_functional))" % _NOT_ONE_OTHER_NAME)
TAKES_OP_NAMES = (
    FUNCTIONAL,
    Trigger(b"Partial", rb"Partial(?:\((?!\))| as )"),
    Trigger(b"symm", rb"symm(?:etric)?_mem\b"),
)
_COLLECTIVE = rb"reduce(?:(?<=\ball_reduce)(?:_coalesced)?|(?<=\breduce)(?<!functools\.reduce)|_scatter\w*)\b"
_WITH_A_PLAIN_OP = rb"\(\s*[\w.]+\s*(?:,\s*(?:(?:group|async_op)=[\w.]+|(?:op=)?[\w.]*ReduceOp\.\w+)\s*)*,?\s*\)"
# A collective that is called with an op which may not be known, or that gets another name.
COLLECTIVE = (
    Trigger(b"dist", rb"\.distributed|import\b.*\bdist(?:ributed)?\b"),
    Trigger(b"reduce", _COLLECTIVE + rb"(?!%b)(?:\s*[(,)#]| as | if | else | or |[\r\n])" % _WITH_A_PLAIN_OP),
)
PREMUL_SUM = (Trigger(b"PREMUL_SUM", b""), Trigger(b"_premul_sum", b""))

SHARD = word("fully_shard", NOT_PROSE + rb"(?!(?<=/fully_shard)[,./])")
SHARD_METHOD = Trigger(b"fully_shard", rb"[ \t]def\s+fully_shard\b")
REPLICATE = Trigger(b"replicate_with_fsdp", b"")
FORCE_SUM = Trigger(b"force_sum_reduction", rb"""[."']\s*(?:set_)?force_sum_reduction_for_comms""")

# For files that are not Python source: groups of words, of which one group must be there whole.
IN_ANY_FORMAT = (
    (b"ReduceOp", b"AVG"),
    (b"functional_collectives", b"avg"),
    (b"fully_shard",),
    (b"replicate_with_fsdp",),
)

# A distribution that holds none of these cannot get at torch's collectives or sharders.
NEAR_TORCH = (
    Trigger(b"torch", rb"torch\.distributed|from torch import"),
    word("ReduceOp"),
    word("fully_shard"),
    word("verl"),
)
