"""Calls on Dask arrays give what NumPy or a loop gives, however the arrays are cut."""

from functools import partial

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import same, sample

import opdef
import topi

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def computed(result):
    """The value of `result`, each of whose blocks has the shape and dtype that it promised."""
    if isinstance(result, tuple):
        return tuple(map(computed, result))
    assert isinstance(result, da.Array)
    result.dask.validate()
    blocks = dask.compute(*result.to_delayed().ravel())
    for at, block in zip(np.ndindex(result.numblocks), blocks):
        assert block.shape == tuple(cuts[k] for cuts, k in zip(result.chunks, at))
        assert block.dtype == result.dtype
    return np.asarray(result.compute())


def cut(draw, array):
    """`array` in uneven chunks, some of them empty."""
    edges = [sorted(draw(st.lists(st.integers(0, n), max_size=3))) for n in array.shape]
    chunks = [tuple(np.diff([0, *at, n]).tolist()) for at, n in zip(edges, array.shape)]
    return da.from_array(array, tuple(chunks))


def compose(early, late):
    return early[0] * late[0], late[0] * early[1] + late[1]


@attrs.frozen
class Options:
    axis: int | None = -1
    exclusive: bool = False
    reverse: bool = False
    include_initial: bool = False


@opdef.define(attrs=Options)
def chunked_affine(options, a, b, initial=None, reset=None):
    start = None if initial is None else (1, initial)
    (_, h), (_, last) = topi.scanop(
        *((a | 1, b - 1), compose, (1, 0)),
        **attrs.asdict(options),
        initial=start,
        reset=reset,
        return_final=True,
    )
    return h * 2, last


shapes = st.lists(st.integers(0, 6), min_size=1, max_size=3).map(tuple)


def options_for(draw, shape):
    axis = draw(st.sampled_from([None, *range(len(shape))]))
    flags = {name: draw(st.booleans()) for name in ("exclusive", "reverse", "include_initial")}
    return {"axis": axis, **flags}


@pytest.mark.slow
@settings(max_examples=120)
@given(shapes, st.data())
def test_cumsum_matches_numpy(shape, data):
    x, options = sample(shape, "int32"), options_for(data.draw, shape)
    axis, flip = options["axis"] or 0, np.flip if options["reverse"] else lambda x, _: x
    seen = flip(x.ravel() if options["axis"] is None else x, axis)
    expected = np.cumulative_sum(seen, axis=axis, dtype=x.dtype, include_initial=True)
    if not options["include_initial"]:
        expected = np.delete(expected, -1 if options["exclusive"] else 0, axis)
    lazy = opdef.cumsum(cut(data.draw, x), **options, target="generic")
    same(computed(lazy), flip(expected, axis))


@pytest.mark.slow
@settings(max_examples=100)
@given(shapes, st.data())
def test_a_tuple_scan_with_every_option_matches_one_machine(shape, data):
    draw = data.draw
    options = options_for(draw, shape)
    rest = () if options["axis"] is None else np.empty(np.delete(shape, options["axis"])).shape
    narrow = tuple(draw(st.sampled_from([n, 1])) for n in shape)[draw(st.integers(0, 2)) :]
    arrays = [
        sample(narrow, "int64", 1),
        sample(shape, "int64", 2),
        draw(st.sampled_from([None, np.array(3), sample(rest, "int64", 3)])),
        draw(st.sampled_from([None, sample(shape, "int8", 4) > 2])),
    ]
    lazy = [
        cut(draw, x) if k == 1 or (x is not None and draw(st.booleans())) else x
        for k, x in enumerate(arrays)
    ]
    with opdef.Target("generic"):
        same(computed(chunked_affine(*lazy, **options)), chunked_affine(*arrays, **options))


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_that_does_not_commute_matches_a_loop(cpu_target, reverse):
    a, b = sample(300, "int64", 1) | 1, sample(300, "int64", 2)
    expected, h = np.empty_like(b), np.zeros(1, "int64")
    for t in range(300)[:: -1 if reverse else 1]:
        expected[t : t + 1] = h = a[t] * h + b[t]
    lazy = [da.from_array(a, ((0, 100, 0, 1, 199, 0),)), da.from_array(b, 70)]
    same(computed(opdef.linear_recurrence(*lazy, reverse=reverse)), expected)


def test_the_result_keeps_the_chunks_of_its_input():
    x = da.ones((7, 4), chunks=((0, 3, 0, 4), (1, 3)))
    assert opdef.cumsum(x, 0).chunks == opdef.sign(x).chunks == x.chunks


def test_elementwise_operators_broadcast_numpy_arrays_and_weak_scalars():
    x, row = sample((6, 8), "float32"), sample(8, "float32", 1)
    lazy = da.from_array(x, (4, 3))
    same(computed(opdef.where(lazy > 0, row, 0.5)), np.where(x > 0, row, 0.5))
    same(computed(opdef.clip(lazy, [[-1]] * 6, lazy.max() - 1)), np.clip(x, [[-1]] * 6, 3))
    same(computed(opdef.negative(lazy.sum())), -x.sum())


def test_the_axes_of_an_outer_product_are_cut_apart():
    @opdef.jit
    def table(x):
        return opdef.cumsum(x[:, None] * x[None, :] + np.arange(7), axis=1).T

    x = sample(7, "int64")
    same(computed(table(da.from_array(x, 3))), (np.outer(x, x) + np.arange(7)).cumsum(1).T)


def test_anything_goes_along_an_axis_that_is_not_cut():
    @opdef.jit
    def shares(x, table):
        steps = x[:, 1:] - topi.max(x, 1, keepdims=True)
        _, capped = topi.recur(lambda s, v: (topi.maximum(s + v, -5),) * 2, 0, steps, axis=1)
        return opdef.cumsum(table[capped], axis=0) / x.shape[0]

    x, table = sample((9, 5), "int64"), sample(6, "int64", 1)
    same(computed(shares(da.from_array(x, (2, 5)), table)), shares(x, table))


def test_a_module_with_named_and_fixed_sizes():
    v = opdef.var("v", ("n", 6), "int32")
    module = opdef.build(opdef.Function([v], (opdef.cumsum(v, 0), opdef.cummax(v, 1), v)))
    x = sample((5, 6), "int32")
    expected = x.cumsum(0, "int32"), np.maximum.accumulate(x, 1), x
    same(computed(module(da.from_array(x, (2, 4)))), expected)


def test_a_binop_may_close_over_a_lazy_scalar():
    @opdef.jit
    def capped(x, cap):
        return topi.scanop(x, lambda a, b: topi.minimum(a + b, cap), 0)

    x = sample(20, "uint32")
    lazy = da.from_array(x, 3)
    same(computed(capped(lazy, lazy.max() * 5)), np.minimum(x.cumsum(dtype="uint32"), 20))


def test_dask_loads_blocks_nearly_in_the_order_of_the_scan():
    """A block that is loaded early stays in memory until its carry is known."""
    from dask.order import order

    x = da.arange(512, chunks=2)
    turns = order(dict(opdef.cumsum(x).sum().dask))
    loaded = sorted(range(256), key=lambda k: turns[x.name, k])
    assert max(k - turn for turn, k in enumerate(loaded)) <= 8


@pytest.mark.slow
@pytest.mark.ci
def test_a_chain_of_scans_and_maps_takes_linear_work():
    @opdef.jit
    def chain(x, *, scans, maps):
        for _ in range(scans):
            x = opdef.cumsum(x)
        for _ in range(maps):
            x = x ^ (x >> 1)
        return x

    x = expected = sample(12, "int64")
    lazy = chain(da.from_array(x, 4), scans=20, maps=0, target="generic")
    for _ in range(20):
        expected = expected.cumsum()
    same(lazy.compute(), expected)
    assert max(map(len, lazy.dask.dependencies.values())) <= 2
    lazy = chain(da.from_array(x, 6), scans=0, maps=512, target="generic")
    same(lazy.compute(), chain(x, scans=0, maps=512, target="generic"))


def test_strided_and_byte_swapped_chunks():
    x = sample((6, 8), "int32")
    lazy = da.from_array(x.astype(">i4"), (4, 3)).T[::-1]
    same(computed(opdef.cumsum(lazy, 0)), x.T[::-1].cumsum(0, "int32"))


@pytest.mark.sweep(2)
@pytest.mark.parametrize("target", ["generic", "llvm"])
@pytest.mark.parametrize(
    ("op", "values", "dtype", "chunks", "expected"),
    [
        (opdef.cumsum, [2048, 1, 1], "float16", 1, [2048, 2048, 2050]),
        (opdef.cumsum, [2**24, 1, 1, 1, 1], "float32", 1, 2**24 + np.arange(5)),
        (opdef.cumsum, [1, 1e30, 1, -1e30], "bfloat16", 2, [1, 1e30, 1e30, 0]),
        (opdef.cumsum, [-0.0] * 4, "float32", ((0, 1, 0, 2, 1),), [-0.0] * 4),
        (partial(opdef.cumsum, dtype="uint8"), [200, 100, 1], "uint8", 1, [200, 44, 45]),
        (opdef.cumprod, [0] + [1e30] * 63, "float32", 16, [0] * 64),
        (opdef.cumprod, [1e-30, 1e-30, 1e30], "float32", 1, [1e-30, 0, 1e-30]),
        (opdef.cumprod, [2.0**-1000, 2.0**900, 2.0**900, 1], "float64", ((1, 2, 1),),
         [2.0**-1000, 2.0**-100, 2.0**800, 2.0**800]),
        (opdef.cummax, [1, np.nan, 5, 6], "float32", 1, [1, np.nan, np.nan, np.nan]),
        (opdef.logcumsumexp, [-np.inf, -np.inf, 0], "float32", 1, [-np.inf, -np.inf, 0]),
    ],
)  # fmt: skip
def test_carries_lose_nothing(target, op, values, dtype, chunks, expected):
    dtype = topi.ir.dtypes.as_dtype(dtype)
    result = computed(op(da.from_array(np.array(values, dtype), chunks), target=target))
    expected = np.array(expected).astype(dtype)
    same(result, expected, rtol=1e-7)
    assert (np.signbit(result) == np.signbit(expected))[expected == 0].all()


def test_nothing_is_computed_until_asked():
    calls = []
    x = da.ones(8, chunks=2).map_blocks(lambda b: calls.append(1) or b, meta=np.empty(0))
    result = opdef.cumsum(opdef.sign(x))
    assert not calls
    assert result[:3].compute().tolist() == [1, 2, 3]
    assert len(calls) == 2


def test_flattening_makes_no_chunk_larger():
    result = opdef.cumsum(da.ones((4, 100, 30), chunks=(2, 10, 10)))
    assert max(result.chunks[0]) <= 200
    same(result.compute(), np.arange(1.0, 12001))


def test_names_follow_the_definition_and_the_data():
    def name(binop=lambda a, b: a | b, data=range(6), **options):
        op = opdef.define_scan("named_by_content", binop, 0)
        return op(da.from_array(np.array(data), 2), **options).name

    assert name() == name()
    others = [name(lambda a, b: a ^ b), name(data=range(1, 7)), name(reverse=True)]
    assert len({name(), *others, name(target="generic")}) == 5
    x = da.ones(4, chunks=2)
    assert len({opdef.multiply(x, k).name for k in (0.0, -0.0, 0, False)}) == 4


def test_new_chunk_sizes_compile_nothing():
    opdef.cumsum(da.ones(900, chunks=300)).compute()
    before = opdef.compile_count()
    opdef.cumsum(da.ones(2000, chunks=((400, 350, 500, 750),))).compute()
    assert opdef.compile_count() == before
