from verl.utils import wrap as prepare


def build(m):
    prepare(m)  # expect: FSDP001
