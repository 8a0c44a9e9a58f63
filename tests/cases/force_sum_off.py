"""Force-sum that is turned off, far from any `fully_shard`."""

import operator

from avgfix import plugin


def off(m, enable, later):
    m.set_force_sum_reduction_for_comms(False)  # expect: FSDP003
    m.set_force_sum_reduction_for_comms(enable=enable)  # expect: FSDP003
    setter = getattr(m, "set_force_sum_reduction_for_comms", None)
    setter(enable)  # expect: FSDP003
    m.group.force_sum_reduction_for_comms = enable  # expect: FSDP003
    operator.methodcaller("set_force_sum_reduction_for_comms", False)(m)  # expect: FSDP003
    later(m.set_force_sum_reduction_for_comms)  # expect: FSDP003


def on(m):
    if setter := getattr(m, "set_force_sum_reduction_for_comms", None):
        setter(True)
    type(m).set_force_sum_reduction_for_comms(m, True)
    plugin.set_force_sum_reduction_for_comms(m)
