from lib.middle import relay

DEFAULT = "avg"


class Settings:
    op_name = "avg"


def step(x, group):
    relay(x, "avg", group)
