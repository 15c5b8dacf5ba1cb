import attrs
import pytest

import opdef
import topi
from opdef import OpPattern

BUILT_IN = {
    OpPattern.ELEMWISE: "sign exp cast sigmoid bitwise_not",
    OpPattern.BROADCAST: "add where clip broadcast_to left_shift",
    OpPattern.INJECTIVE: "reshape transpose flip squeeze getitem concatenate split take",
    OpPattern.REDUCE: "sum argmax softmax",
    OpPattern.SCAN: "cumsum cumprod linear_recurrence",
    OpPattern.COMPACTION: "nonzero unique",
    OpPattern.OPAQUE: "matmul",
}


@pytest.mark.parametrize("pattern", BUILT_IN, ids=str)
def test_built_ins(pattern):
    names = BUILT_IN[pattern].split()
    assert {name: opdef.get_op(name).pattern for name in names} == dict.fromkeys(names, pattern)


def test_a_users_operator_has_the_highest_pattern_of_its_stages():
    @opdef.define(rel=lambda types, attrs, reporter: reporter.assign(*types))
    def doubled(x):
        return 2 * x

    @opdef.define
    def stepped(x):
        return topi.recur(lambda state, x: (topi.tanh(state + x),) * 2, 0.0, doubled(x))[1] + 1

    assert (doubled.pattern, stepped.pattern) == (OpPattern.ELEMWISE, OpPattern.SCAN)


def test_an_attr_that_adds_a_stage_counts():
    @attrs.frozen
    class Options:
        centre: bool = False

    @opdef.define(attrs=Options)
    def maybe_centred(options, x):
        return x - topi.mean(x) if options.centre else -x

    assert maybe_centred.pattern is OpPattern.REDUCE


def test_opaque_when_declared_or_when_no_call_can_be_found():
    @attrs.frozen
    class Named:
        label: str

    sealed = opdef.define(name="sealed", opaque=True)(lambda x: -x)
    labelled = opdef.define(name="labelled", attrs=Named)(lambda options, x: -x)
    assert sealed.pattern is labelled.pattern is OpPattern.OPAQUE
