"""`out=` on a state, or on a pool of states: the right values, and no second state in memory."""

import numpy as np
import pytest
from gradients.differences import normal
from support import peak_bytes, same, to_device

import opdef
import topi


def remember(state, x):
    """A matrix and a small state that all of its columns read."""
    S, n = state
    S, n = 0.5 * S + x[..., :, None] * x[..., None, :], 0.5 * n + x
    return (S, n), (S * n[..., None]).sum(-2)


@opdef.jit
def decode(S, n, x):
    (S, n), y = topi.recur(remember, (S, n), x, 0, loop_ndim=2)
    return S, n, y


@opdef.jit
def decode_slots(pool, slots, n, x):
    S, _, y = decode(pool[slots], n, x)
    return pool.at[slots].set(S), y


@opdef.jit
def decode_packed(S, n, x, by):
    options = {"loop_ndim": 2, "by": by, "num_groups": S.shape[0]}
    (S, n), y = topi.recur(remember, (S, n), x, 0, **options)
    return S, n, y


def plain(S, n, x):
    ys = np.zeros_like(x)
    for t, element in enumerate(x):
        (S, n), ys[t] = remember((S, n), element)
    return S, n, ys


def inputs(series, size, steps=2):
    shapes = (series, size, size), (series, size), (steps, series, size)
    return [normal(*shape, seed=k).astype("f4") for k, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    ("series", "size"), [(19, 2), (3, 8), pytest.param(2, 128, marks=pytest.mark.slow)]
)
def test_a_state_is_written_over_itself(target, series, size):
    S, n, x = inputs(series, size)
    state, given = to_device((S.copy(), n.copy())), to_device(x)
    for _ in range(2):
        found, (S, n, y) = decode(*state, given, out=(*state, None)), plain(S, n, x)
        assert found[0] is state[0] and found[1] is state[1]
        same(found, (S, n, y), 1e-4, 1e-4)


def test_a_state_that_is_also_read_whole_keeps_its_old_value(quick_target):
    def mixed(S, x):
        return topi.recur(lambda own, x: (own + S.sum(0) * x, None), S, x, 0, loop_ndim=2)[0]

    S, x = np.arange(6, dtype="f4").reshape(3, 2), np.ones((1, 3, 2), "f4")
    state = to_device(S.copy())
    same(opdef.jit(mixed)(state, to_device(x), out=state), S + S.sum(0))


def test_a_state_of_scalars_is_written_over_itself(target):
    fn = opdef.jit(lambda a, b, x: topi.recur(lambda s, x: ((s[1], s[0] + x), None), (a, b), x)[0])
    a, b, x = np.arange(37, dtype="i4"), np.ones(37, "i4"), np.full((37, 3), 5, "i4")
    state = to_device((a.copy(), b.copy()))
    same(fn(*state, to_device(x), out=state), (b + 5, a + 10))


def test_slots_of_a_pool_are_written_in_place(target):
    (pool, n, x), slots = inputs(5, 4), np.array([3, 0])
    n, x, state = n[:2], x[:, :2].copy(), to_device(pool.copy())
    pool[slots], _, y = plain(pool[slots], n, x)
    found = decode_slots(state, *to_device((slots, n, x)), out=(state, None))
    same(found, (pool, y), 1e-5, 1e-5)
    with pytest.raises(opdef.BoundsError):
        decode_slots(state, *to_device((slots + 2, n, x)), out=(state, None))
    same(state, pool, 1e-5, 1e-5)


@pytest.mark.parametrize("heads", [2, 19])
def test_packed_sequences_update_their_own_states(target, heads):
    S, n = normal(4, heads, 3, 3).astype("f4"), normal(4, heads, 3).astype("f4")
    x, by = normal(5, heads, 3).astype("f4"), np.array([3, 3, -1, 0, 3])
    state, y = to_device((S.copy(), n.copy())), np.zeros_like(x)
    for key in (0, 3):
        S[key], n[key], y[by == key] = plain(S[key], n[key], x[by == key])
    same(decode_packed(*state, *to_device((x, by)), out=(*state, None)), (S, n, y), 1e-5, 1e-5)


def test_a_longer_out_that_begins_at_its_input_spoils_no_later_row():
    def spread(xp, x):
        y = xp.cumsum(x, 1)
        return (y - y.max(1)[:, None])[:, :, None] * xp.arange(3)

    x = np.random.default_rng(0).integers(-9, 9, (2000, 64))
    expected = spread(np, x)
    out = np.resize(x, expected.shape)
    start = out.reshape(-1)[: x.size].reshape(x.shape)
    same(opdef.jit(lambda x: spread(topi, x))(start, out=out, target="llvm"), expected)


def test_no_second_state_is_allocated():
    (S, n, x), slots = inputs(64, 64), np.array([1, 7])
    scalars = opdef.jit(lambda S, x: topi.recur(lambda s, x: (s * x + 1, None), S, x)[0])
    rows = opdef.jit(lambda S, at, rows: opdef.scatter(S, at, rows))
    for call in (
        lambda: decode(S, n, x, out=(S, n, None)),
        lambda: decode_slots(S, slots, n[:2], x[:, :2], out=(S, None)),
        lambda: decode_packed(
            S[:, None], n[:, None], x[:, :1], slots, out=(S[:, None], None, None)
        ),
        lambda: scalars(S, x[None, None, :1, 0, :2], out=S),
        lambda: rows(S, slots[:, None, None], S[:2].copy(), out=S),
    ):
        call()
        assert peak_bytes(call) < S.nbytes // 8
    assert all(fn.arena_bytes < S.nbytes // 8 for fn in (decode, decode_slots, decode_packed))


def on_tensors(fn):
    """Check three calls of `fn`, which is `decode` with `out=`, on torch tensors."""
    torch = pytest.importorskip("torch")
    S, n, x = inputs(64, 64)
    tensors = [torch.tensor(array) for array in (S, n, x)]
    for _ in range(3):
        version, found, (S, n, y) = tensors[0]._version, fn(*tensors), plain(S, n, x)
        same(tuple(t.numpy() for t in (*tensors[:2], *found)), (S, n, S, n, y), 1e-4, 1e-4)
        assert found[0].data_ptr() == tensors[0].data_ptr() and tensors[0]._version > version
    assert peak_bytes(lambda: fn(*tensors)) < S.nbytes // 8
    with torch.profiler.profile(profile_memory=True) as profile:
        fn(*tensors)
    assert all(event.cpu_memory_usage < S.nbytes // 8 for event in profile.events())


def test_torch_tensors_are_written_in_place():
    torch = pytest.importorskip("torch")
    for fn in (decode, opdef.to_torch(decode)):
        on_tensors(lambda S, n, x: fn(S, n, x, out=(S, n, None)))  # noqa: B023
        S, n, x = map(torch.tensor, inputs(64, 64))
        with pytest.raises(opdef.ArgumentError, match="gradient"):
            fn(S, n, x.requires_grad_(), out=(S, n, None))


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("wrapped", [False, True])
def test_a_compiled_graph_writes_in_place(wrapped):
    torch = pytest.importorskip("torch")
    fn = opdef.to_torch(decode) if wrapped else decode
    on_tensors(torch.compile(lambda S, n, x: fn(S, n, x, out=(S, n, None)), fullgraph=True))


@pytest.mark.slow
def test_an_exported_program_writes_in_place():
    torch, layer = pytest.importorskip("torch"), opdef.to_torch(decode)

    class Step(torch.nn.Module):
        def forward(self, S, n, x):
            return layer(S, n, x, out=(S, n, None))

    on_tensors(torch.export.export(Step(), tuple(map(torch.tensor, inputs(64, 64)))).module())


@pytest.mark.slow
def test_a_length_that_data_decide_breaks_a_compiled_graph():
    torch = pytest.importorskip("torch")
    x, room = torch.tensor([0, 4, 0, 2]), torch.zeros(4, 1, dtype=torch.int64)
    for op in (opdef.nonzero, opdef.to_torch(opdef.nonzero)):
        fn = torch.compile(lambda x, room, op=op: op(x, out=room) + 1, backend="aot_eager")
        assert fn(x, room).tolist() == [[2], [4]] and room[:2].tolist() == [[1], [3]]


def test_a_record_of_torch_tensors_comes_back_each_time():
    torch = pytest.importorskip("torch")
    fn = opdef.jit(lambda x: {"twice": x * 2})
    assert [fn(torch.ones(1))["twice"].tolist() for _ in range(2)] == [[2], [2]]
