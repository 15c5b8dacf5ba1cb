"""What holds of every loop holds with a tensor state: edges, errors, bits, memory and compiles."""

import numpy as np
import pytest
from core_steps import CASES, arrays, ours
from gradients.differences import agrees, normal
from support import LAYOUTS, identical, peak_bytes, run, same, sample

import opdef
import topi
from examples.gated_delta import gated_delta

SIZES = {"B": 3, "T": 20, "H": 3, "K": 6, "V": 17}


def loop(step, start, data, **options):
    options = {"axis": 0, "loop_ndim": 1} | options
    return run(opdef.jit(lambda start, data: topi.recur(step, start, data, **options)), start, data)


def total(state, x):
    return state + x, state.sum()


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3), (2, 4, 0)])
def test_empty_axes(target, shape):
    x, start = sample(shape, "float32"), sample(shape[::2], "float32", 1)
    before = start[:, None] + np.cumsum(x, 1) - x
    same(loop(total, start, x, axis=1, loop_ndim=2), (start + x.sum(1), before.sum(2)))

    def loss(start, x):
        return topi.recur(total, start, x, 1, loop_ndim=2)[0].sum()

    same(run(opdef.jit(opdef.grad(loss, (0, 1))), start, x), (np.ones_like(start), np.ones_like(x)))


def test_a_state_is_promoted_and_halves_are_carried_in_float32(target):
    ones = np.ones((3000, 2), "float16")
    same(loop(total, ones[0], ones)[0], np.full(2, 3001, "float16"))
    same(loop(total, np.zeros(2, "int32"), np.full((3, 2), 0.5))[0], np.full(2, 1.5))


def test_a_step_may_emit_nothing_and_keep_a_number_for_its_state(target):
    x = sample((5, 3), "float32")
    fold = opdef.jit(lambda x: topi.recur(lambda s, v: (s + v @ v, None), 0, x, loop_ndim=1)[0])
    same(run(fold, x), (x * x).sum())


@pytest.mark.parametrize("loop_ndim", [None, 1])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_none_among_what_a_step_emits_stays_none(loop_ndim, dtype):
    def running(x):
        start, options = topi.full(2, 0, dtype), {"axis": 0, "loop_ndim": loop_ndim}
        nothing, ys = topi.recur(lambda s, v: (s + v, (None, s + v)), start, x, **options)[1]
        assert nothing is None
        return ys

    x = np.arange(6).reshape(3, 2).astype(dtype)
    same(opdef.jit(running)(x, target="generic"), x.cumsum(0))


def test_an_index_may_be_divided_by_the_number_of_the_step(target):
    def table(x):
        steps, places = (topi.compute(n, lambda i: i + 1) for n in x.shape)
        step = lambda s, t: (s, (places // t, places % t))  # noqa: E731
        return topi.recur(step, 0, steps, loop_ndim=1)[1]

    same(run(opdef.jit(table), np.zeros((4, 6))), np.divmod(np.arange(1, 7), np.c_[1:5]))


def test_an_index_out_of_range_raises(target):
    def hop(table, at):
        return table, table[at]

    same(loop(hop, np.arange(3.0), np.array([2, 0]))[1], [2.0, 0])
    with pytest.raises(opdef.BoundsError, match="out of range"):
        loop(hop, np.arange(3.0), np.array([2, 3]))


def test_the_error_names_the_table_that_a_step_gathers_from():
    @opdef.jit
    def walk(table, path):
        return topi.recur(lambda s, at: (s + table[at], None), table[0], path, 0, loop_ndim=1)[0]

    with pytest.raises(opdef.BoundsError, match=r"read of `table`, a Tensor\[\(4, 3\)"):
        walk(np.ones((4, 3)), np.array([0, 4]))


@pytest.mark.parametrize("picks", [[2], [2, 0, 2]])
def test_the_gradient_of_a_gather_beside_an_axis_of_length_one(picks, quick_target):
    def step(s, x):
        table, at = x
        return s + topi.compute((len(picks), 1), lambda i, j: table[at[i], j]).sum(), None

    def total(tables, at):
        return topi.recur(step, topi.full((), 0, "f4"), (tables, at), 0, loop_ndim=1)[0]

    found = run(opdef.grad(total), np.ones((2, 3, 2), "f4"), np.array([picks] * 2))
    assert found.tolist() == [[[picks.count(k), 0] for k in range(3)]] * 2


def test_padding_a_chunk_reads_nothing_out_of_range():
    def loss(table, x):
        def step(state, v):
            return (state[0] + 1, state[1] * table[state[0]] + v), None

        start = topi.full((), 0, "int64"), x[0]
        return topi.recur(step, start, x, loop_ndim=1)[0][1].sum()

    agrees(loss, normal(17), normal(17, 2))


@pytest.mark.parametrize(
    ("step", "start", "options", "message"),
    [
        (total, (3, 3), {"loop_ndim": None}, "pass loop_ndim"),
        (total, (4,), {"loop_ndim": None}, "pass loop_ndim"),
        (lambda s, x: (s + x[0], s), (3,), {"loop_ndim": None}, "pass loop_ndim"),
        (lambda s, x: (s @ np.eye(3), s), (3,), {"loop_ndim": None}, "pass loop_ndim"),
        (lambda s, x: (s + x * np.ones(3), s), (3,), {"loop_ndim": None}, "pass loop_ndim"),
        (lambda s, x: (s + x.sum(), s), (3,), {"loop_ndim": None}, "pass loop_ndim"),
        (
            lambda s, x: (s[:, None] * x, s),
            (3,),
            {},
            r"changes shape.*from .*\(3,\).* to .*\(3, 3\)",
        ),
        (lambda s, x: (s[1:], s), (3,), {}, r"changes shape.*from .*\(3,\).* to .*\(2,\)"),
        (lambda s, x: (opdef.sort(s), s), (3,), {}, "cannot use topi.extern"),
        (lambda s, x: (s, topi.compact(s > 0, s)), (3,), {}, "cannot use topi.compact"),
        (total, (3,), {"loop_ndim": 3}, r"expected 3 loop axes.*\(5, 3\)"),
        (total, (3,), {"loop_ndim": 0}, "loop_ndim: expected an int from 1 up"),
        (total, (3,), {"axis": 1}, "axis 1 is out of range"),
    ],
)
def test_mistakes_are_named(step, start, options, message):
    with pytest.raises(opdef.OpdefError, match=message):
        loop(step, np.ones(start), np.ones((5, 3)), **options)


@pytest.mark.parametrize("name", ["gated delta", "kalman"])
def test_layouts_and_threads_change_no_bit(name):
    sizes = SIZES | {"B": 19, "T": 200, "K": 3} if name == "kalman" else SIZES | {"T": 200}
    inputs, fn = arrays(CASES[name], "float32", **sizes), ours(CASES[name])
    expected, threads = fn(*inputs), opdef.get_num_threads()
    for layout in ("fortran", "reversed", "window"):
        identical(fn(*map(LAYOUTS[layout], inputs)), expected)
    try:
        opdef.set_num_threads(1 if threads > 1 else 3)
        identical(fn(*inputs), expected)
    finally:
        opdef.set_num_threads(threads)


def test_in_place(target):
    x = sample((9, 6, 2), "float32")
    scan = opdef.jit(lambda x: topi.scanop(x, topi.add, 0, 1, loop_ndim=2))
    expected = np.cumsum(x, 1)
    same(run(lambda x: scan(x, out=x), x), expected)


def test_a_new_loop_size_compiles_nothing():
    def both(**sizes):
        inputs = arrays(CASES["gated delta"], **SIZES | sizes)
        result, pull = opdef.vjp(gated_delta, *inputs[1:], inputs[0])
        return pull(result)

    both(B=3, T=40, H=2)
    before = opdef.compile_count()
    both(B=2, T=35, H=3)
    assert opdef.compile_count() == before


def test_code_does_not_grow_with_the_state():
    def lines(size):
        fn = ours(CASES["gated delta"])
        fn(*arrays(CASES["gated delta"], "float32", B=2, T=2, H=2, K=size, V=size))
        assert fn.num_kernels == 1
        return str(fn.source()).count("\n")

    assert lines(1024) == lines(512) <= lines(128)


@pytest.mark.slow
@pytest.mark.ci
def test_the_backward_pass_keeps_few_states():
    inputs = arrays(CASES["gated delta"], "float32", B=1, T=320, H=2, K=128, V=128)
    gradient = opdef.jit(opdef.grad(lambda S, *x: gated_delta(*x, S)[1].sum(), (1, 2, 3)))
    gradient(*inputs)  # Tracing takes memory too, whatever the sizes.
    peak = gradient.arena_bytes + peak_bytes(lambda: gradient(*inputs))
    assert peak < 0.2 * 320 * inputs[0].nbytes


@pytest.mark.slow
def test_many_scalar_states_get_checkpoints_too():
    def layer(x, gates, shared):
        def step(state, now):
            state = tuple(topi.tanh(h * g + now[0] * now[1]) for h, g in zip(state, now[2]))
            return state, sum(state)

        data = x, shared[:, None], tuple(gates[k] for k in range(5))
        return topi.recur(step, (0.5,) * 5, data, axis=0)[1]

    agrees(layer, normal(17, 2), normal(5, 2), normal(17))
    inputs = normal(640, 512), normal(5, 512), normal(640)
    gradient = opdef.jit(opdef.grad(lambda *xs: layer(*xs).sum(), (1, 2)))
    gradient(*inputs)
    assert gradient.arena_bytes < 0.15 * 5 * inputs[0].nbytes


@pytest.mark.slow
def test_second_derivatives():
    def loss(W, x):
        return topi.recur(lambda h, v: (topi.tanh(W @ h + v), h), x[0], x, loop_ndim=1)[0].sum()

    agrees(opdef.grad(loss), normal(2, 2), normal(3, 2))


def test_impossible_states_give_no_nan(target):
    trans = np.array([[0, -1, -np.inf], [-np.inf, 0, -np.inf], [-np.inf, -np.inf, -np.inf]])
    inputs = np.array([[0, -np.inf, -np.inf]]), normal(1, 4, 3), trans
    loss = opdef.grad(lambda *xs: opdef.logsumexp(ours(CASES["hmm"])(*xs)[0]), (0, 1, 2))
    by_start, by_emit, by_trans = run(opdef.jit(loss), *inputs)
    same(by_start, [[1.0, 0, 0]], 1e-12)
    same(by_emit.sum(2), np.ones((1, 4)), 1e-12)
    assert not by_trans[np.isinf(trans)].any()


def test_a_graph_prints_parses_and_explains():
    inputs = arrays(CASES["gated delta"], **SIZES)
    inputs = [*inputs[1:], inputs[0]]
    params = [opdef.var(f"x{k}", ("B", *x.shape[1:]), x.dtype) for k, x in enumerate(inputs)]
    module = opdef.build(opdef.parse(str(opdef.Function(params, gated_delta(*params)))))
    same(module(*inputs), gated_delta(*inputs, target="generic"), 1e-9, 1e-9)
    assert "gated_delta.generic -> Tensor[(3, 20, 3, 17), float64]" in str(module.explain())


@pytest.mark.sweep(3)
@pytest.mark.parametrize("spread", ["repeat", "tile"])
@pytest.mark.parametrize("width", [2, 4, 8])
def test_a_sum_along_rows_of_an_operand_that_divides_its_index(spread, width, quick_target):
    matrix, data = sample((32, 64), "float32"), sample((3, width), "float32")

    def step(S, x, xp=topi):
        return S + 1, S @ getattr(xp, spread)(x, 64 // width)

    expected = [step(matrix + t, x, np)[1] for t, x in enumerate(data)]
    same(loop(step, matrix, data)[1], np.stack(expected), 1e-4, 1e-4)
