"""What a file must hold to name one of torch's ops, collectives or sharders."""

from avgfix.analysis.project.triggers import NOT_PROSE, Trigger, word

_NOT_ONE_OTHER_NAME = rb"(?! import (?!\w*reduce)\w+[\r\n])"

AVG = word("AVG")
AVG_TEXT = Trigger(b"vg", rb"""vg(?<=["'][aA]vg)["']""")
AVG_NAME = Trigger(b"", rb"""["'](?:[aA]vg|AVG)["']""")
OP_ENUM = (
    word("ReduceOp", rb"(?!\.(?:SUM|MAX|MIN|PRODUCT|BAND|BOR|BXOR|PREMUL_SUM)\b)"),
    Trigger(b"reduce_op", rb"getattr\(\s*[\w.]*\breduce_op\s*,"),
)
FUNCTIONAL = Trigger(b"functional", rb"functional(?:_collectives%b|(?<=c10d_functional))" % _NOT_ONE_OTHER_NAME)
READS_OP_NAMES = (FUNCTIONAL, Trigger(b"Partial", rb"Partial\b" + NOT_PROSE), Trigger(b"symm", rb"symm(?:etric)?_mem"))
COMMUNICATES = Trigger(b"", rb"all_reduce|reduce_scatter|Partial\(|(?:dist|distributed|funcol)\.reduce\(")

SHARD = word("fully_shard", NOT_PROSE + rb"(?!(?<=/fully_shard)[,./])")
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
