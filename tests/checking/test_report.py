"""What `check` takes, what it varies, and what it says that it did."""

import pickle

import attrs
import numpy as np
import pytest
from support import LAYOUTS, unavailable

import opdef
import topi

ONES = np.ones(5, "float32")


def rows(report):
    return {(row.check, row.subject): row for row in report.rows}


def recorded(*examples, **options):
    """The inputs that a check hands to the reference."""
    seen = []
    op = opdef.define(name="watched", reference=lambda x: seen.append(x) or -x)(lambda x: -x)
    opdef.check(op, *examples, targets="generic", **options)
    return seen


def test_the_program_of_a_first_time_user():
    @attrs.frozen
    class DecayAttrs:
        axis: int = opdef.attr(-1, doc="The axis that time runs along.")
        reverse: bool = opdef.attr(False, doc="Run from the last step to the first.")

    @opdef.define(attrs=DecayAttrs)
    def decay(attrs, gate, value):
        def compose(early, late):
            return early[0] * late[0], late[0] * early[1] + late[1]

        return topi.scanop((gate, value), compose, (1, 0), attrs.axis, reverse=attrs.reverse)[1]

    g = np.full((4, 1000), 0.9, "float32")
    report = opdef.check(decay, g, g)
    found = rows(report)
    for target in ("generic", "llvm", "cuda -device=emulator", "cuda"):
        if reason := unavailable(target):
            assert found["target", target].detail == " ".join(reason.split())
        else:
            assert found["values", f"decay.generic on {target}"].ran
    ran = {row.check for row in report.rows if row.ran}
    assert ran == {"relation", "associativity", "identity", "values", "memory", "gradient"}
    assert str(report).startswith("decay: no fault found\n  check ")


def test_it_varies_sizes_and_keeps_to_the_examples_rank_dtype_and_range():
    seen = recorded(np.array([[2, 7], [3, 5]], "int16"))
    assert {(x.dtype, x.ndim) for x in seen} == {(np.dtype("int16"), 2)}
    for axis in (0, 1):
        assert {0, 1, 15, 16, 17, 1023, 1024, 1025, 4097} <= {x.shape[axis] for x in seen}
    assert set(np.concatenate([x.ravel() for x in seen])) == set(range(2, 8))


def test_a_seed_settles_the_inputs():
    first, again, other = ([x.tobytes() for x in recorded(ONES, seed=k)][:30] for k in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("layout", ["strided", "swapped", "read-only"])
def test_an_examples_layout_makes_no_difference(layout):
    x = np.arange(6, dtype="float32")
    plain, other = ([y.tobytes() for y in recorded(z)][:30] for z in (x, LAYOUTS[layout](x)))
    assert plain == other


def test_what_could_not_be_reached_is_listed():
    op = opdef.define(name="negated")(lambda x: -x)

    def strategy(attrs, input_types, out_type, target):
        options = opdef.OpStrategy()
        options.add_implementation(op.compute, "never", when=lambda x: x.ndim == 7)
        return options

    op.register_strategy("cpu")(strategy)
    op.register_strategy("tpu")(lambda *given: strategy(*given))
    found = rows(opdef.check(op, ONES, targets="llvm"))
    assert not found["values", "never on llvm"].ran and not found["strategy", "tpu"].ran
    assert ("strategy", "tpu") not in rows(opdef.check(op, ONES, targets="llvm -keys=tpu"))


def test_it_leaves_the_registry_the_example_and_the_current_target_alone():
    x, before = np.arange(4.0), [opdef.get_op(name) for name in opdef.list_ops()]
    with opdef.Target("metal") as outer:
        opdef.check(opdef.square, x, targets="llvm")
        assert opdef.Target.current() == outer
    assert x.tolist() == [0, 1, 2, 3]
    assert [opdef.get_op(name) for name in opdef.list_ops()] == before


def test_its_error_survives_pickling():
    with pytest.raises(opdef.CheckError) as caught:
        op = opdef.define_scan("rest", lambda a, b: a - b, 0, associative=True)
        opdef.check(op, ONES, targets="generic")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert str(copy) == str(caught.value) and copy.inputs[0].shape == (3,)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((np.cumsum, ONES), {}, opdef.ArgumentError, "expected an operator"),
        ((opdef.cumsum, ONES, 0), {}, opdef.ArgumentError, r"one call \(data\), got 2 examples"),
        ((opdef.add, ONES), {}, opdef.ArgumentError, "the input 'b' is missing"),
        ((opdef.exp, ONES.astype(object)), {}, opdef.ArgumentError, "got object"),
        ((opdef.exp, opdef.var("x", (), "int8")), {}, opdef.ArgumentError, "expected an array"),
        ((opdef.sum,), {"attrs": {"axs": 0}}, opdef.AttrError, "did you mean 'axis'"),
        ((opdef.sum, ONES), {"attrs": {"axis": "0"}}, opdef.AttrError, "axis: expected int"),
        ((opdef.sum, ONES), {"attrs": {"axis": 3}}, opdef.CheckError, "axis 3 is out of range"),
        ((opdef.sum,), {"attrs": [0]}, opdef.ArgumentError, "attrs: expected a dict"),
        ((opdef.exp,), {"targets": []}, opdef.ArgumentError, "expected at least one"),
        ((opdef.exp,), {"targets": "rocm"}, opdef.DispatchError, "no back end"),
        ((opdef.exp,), {"rtol": -1}, opdef.ArgumentError, "rtol: expected a number"),
        ((opdef.exp,), {"seed": 0.5}, opdef.ArgumentError, "seed: expected an int"),
    ],
)
def test_a_mistaken_call(arguments, options, error, message):
    with pytest.raises(error, match=message):
        opdef.check(*arguments, **options)


def test_where_no_call_can_be_found_it_says_why():
    @attrs.frozen
    class Named:
        label: str

    with pytest.raises(opdef.CheckError, match="labelled: the attr 'label' has no default"):
        opdef.check(opdef.define(name="labelled", attrs=Named)(lambda options, x: x))
    with pytest.raises(opdef.CheckError, match=r"found no inputs(?s:.*)no attribute 'cumsun'"):
        opdef.check(opdef.define(name="typo")(lambda x: topi.cumsun(x)))
    with pytest.raises(opdef.CheckError, match="its reference raises TypeError"):
        opdef.check(opdef.define(name="same", reference=lambda attrs, x: x)(lambda x: x), ONES)
