"""The users' operators in random graphs, each with a reference in plain NumPy."""

import random
from collections.abc import Sequence
from types import SimpleNamespace

import attrs
import numpy as np

import opdef
import topi


def _rows(x, shape, axis, reverse):
    """`x`, whose loop axes broadcast to `shape`, as (steps in their order, series, core axes)."""
    x = np.moveaxis(np.broadcast_to(x, (*shape, *x.shape[len(shape) :])), axis, 0)
    series = int(np.prod(x.shape[1 : len(shape)]))
    return x.reshape(len(x), series, *x.shape[len(shape) :])[:: -1 if reverse else 1]


def _unrows(x, shape, axis, reverse=False):
    x = x[:: -1 if reverse else 1].reshape(len(x), *np.delete(shape, axis), *x.shape[2:])
    return np.moveaxis(x, 0, axis)


def _fitted(x, shape, axis, reverse):
    """The `_rows` of keys or lengths."""
    x = np.asarray(x)
    x = x.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape))) if x.ndim == 1 else x
    return _rows(np.broadcast_to(x, shape), shape, axis, reverse)


def _previous(keys):
    """For each element, the step of the one before it with its key, or -1."""
    order, previous = np.argsort(keys, 0, kind="stable"), np.full(keys.shape, -1)
    ordered = np.take_along_axis(keys, order, 0)
    np.put_along_axis(previous, order[1:], np.where(ordered[1:] == ordered[:-1], order[:-1], -1), 0)
    return previous


def _where(mask, a, b):
    return [np.where(mask[(..., *[None] * (x.ndim - mask.ndim))], x, y) for x, y in zip(a, b)]


def _within(times, span, keys):
    """For each element, how many up to it have its key and a time within `span` of its own."""
    at, counts = np.arange(len(times)), np.zeros(keys.shape, "int64")
    first = np.searchsorted(times, times - span, "right")
    for column, count in zip(keys.astype("int64").T, counts.T):
        ranked = np.sort(column * len(at) + at)
        ends = (np.searchsorted(ranked, column * len(at) + x) for x in (at + 1, first))
        count[:] = np.subtract(*ends)
    return counts


def scanned(
    data, binop, identity, options, *, by=0, window=2**40, times=None, reset=False, initial=None
):
    """A scan of a list of arrays by pointer jumping, which nothing in opdef does.

    Each element links to the one before it in its series, and the first to `initial`.
    """
    shape = data[0].shape[: getattr(options, "loop_ndim", None)]
    place = shape, options.axis, options.reverse
    table = [_rows(x, *place) for x in data]
    keys, lengths = _fitted(by, *place), _fitted(window, *place)
    lengths = lengths if times is None else _within(times, window, keys)
    resets = _rows(np.broadcast_to(reset, shape), *place)
    n, series = len(keys), np.arange(keys.shape[1])
    totals = [np.broadcast_to(np.asarray(e, x.dtype), x.shape) for e, x in zip(identity, table)]
    links = _previous(keys)
    links = np.where(resets, -1, links if initial is None else np.where(links < 0, n, links))
    at = links if options.exclusive else np.broadcast_to(np.arange(n)[:, None], keys.shape)
    links = np.concatenate([links, np.full((1, len(series)), -1)])
    first = 0 if initial is None else initial
    table = [np.concatenate([x, np.full((1, *x.shape[1:]), first, x.dtype)]) for x in table]
    lengths, empty = np.minimum(lengths.astype("int64"), n + 1), np.ones(keys.shape, bool)
    for level in range((n + 1).bit_length()):
        # An entry of the table is now the total of up to 2**level elements.
        takes, early = (at >= 0) & (lengths >> level & 1 == 1), [x[at, series] for x in table]
        totals = _where(takes, _where(empty, early, binop(early, totals)), totals)
        at, empty = np.where(takes, links[at, series], at), empty & ~takes
        table = _where(links >= 0, binop([x[links, series] for x in table], table), table)
        links = np.where(links >= 0, links[links, series], -1)
    return [_unrows(x, *place) for x in totals]


# Each binop takes NumPy or topi, and tuples. Core axes count from the end, so that it serves both
# one series and a whole array of them.
BINOPS = {
    "add": (lambda m, a, b: (a[0] + b[0],), [0]),
    "last": (lambda m, a, b: (m.where(b[0] != 0, b[0], a[0]),), [0]),
    "affine": (lambda m, a, b: (a[0] * b[0], b[0] * a[1] + b[1]), [1, 0]),
    "gated": (lambda m, a, b: (a[0] * b[0], b[0][..., None] * a[1] + b[1]), [1, 0]),
    "matrix": (lambda m, a, b: (b[0] @ a[0],), [np.eye(3, dtype="int8")]),
}


@attrs.frozen
class Loop:
    body: str | int = opdef.attr(0, doc="One of `BINOPS`, or the seed of a step.")
    axis: int = opdef.attr(-1)
    reverse: bool = opdef.attr(False)
    exclusive: bool = opdef.attr(False)
    loop_ndim: int | None = opdef.attr(None)
    num_groups: int | None = opdef.attr(None)


def _given(**named):
    return {name: x for name, x in named.items() if x is not None}


def _scan(attrs, data, *, by=None, window=None, times=None, reset=None, initial=None):
    binop, identity = BINOPS[attrs.body]
    given = _given(by=by, window=window, times=times, reset=reset, initial=initial)
    return tuple(scanned(data, lambda a, b: binop(np, a, b), identity, attrs, **given))


@opdef.define(attrs=Loop, reference=_scan)
def any_scan(attrs, data: Sequence, *, by=None, window=None, times=None, reset=None, initial=None):
    binop, identity = BINOPS[attrs.body]
    options = _given(by=by, window=window, times=times, reset=reset, initial=initial)
    options |= _given(loop_ndim=attrs.loop_ndim)
    order = attrs.axis, None, attrs.exclusive, attrs.reverse
    return topi.scanop(data, lambda a, b: binop(topi, a, b), tuple(identity), *order, **options)


def _total(attrs, data, *, by=None):
    place = data[0].shape[: attrs.loop_ndim], attrs.axis, False
    keys = _fitted(0 if by is None else by, *place).astype("int64")
    last = np.full((1 if by is None else attrs.num_groups, keys.shape[1]), -1)
    steps, series = np.nonzero(keys >= 0)
    np.maximum.at(last, (keys[steps, series], series), steps)
    totals = []
    for x, neutral in zip(_scan(attrs, data, by=by), BINOPS[attrs.body][1]):
        x = _rows(x, *place)
        x = np.concatenate([x, np.full((1, *x.shape[1:]), neutral, x.dtype)])
        totals.append(_unrows(x[last, np.arange(keys.shape[1])], *place))
    return tuple(totals)


@opdef.define(attrs=Loop, reference=_total)
def any_total(attrs, data: Sequence, *, by=None):
    binop, identity = BINOPS[attrs.body]
    options = {"loop_ndim": attrs.loop_ndim, "by": by, "num_groups": attrs.num_groups}
    order = attrs.axis, None, by is None
    return topi.reduce(data, lambda a, b: binop(topi, a, b), tuple(identity), *order, **options)


def _cumsum(x, axis, **given):
    return scanned([x], lambda a, b: [a[0] + b[0]], [0], Loop(axis=axis), **given)[0]


_NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in ("tanh", "where", "mean", "flip", "concatenate")},
    **{name: getattr(np, name) for name in ("moveaxis", "take_along_axis")},
    arange_like=lambda x, axis: np.arange(x.shape[axis]),
    logsumexp=np.logaddexp.reduce,
    softmax=lambda x, axis: np.exp(x - np.logaddexp.reduce(x, axis, keepdims=True)),
    cumsum=lambda x, axis, **given: _cumsum(x, axis, **given) if given else np.cumsum(x, axis),
)
CORES = ["", "K", "V", "KV", "KK"]


def state_cores(seed, loop_ndim):
    """The core axes of each state of a step, as words."""
    rng = random.Random(seed)
    return rng.choices(CORES if loop_ndim else [""], k=rng.choice([1, 1, 2, 3]))


def _step(m, attrs, state, element, square):
    """A random step. `element` is an integer, a scalar and, with `loop_ndim`, two vectors."""
    rng, states = random.Random(attrs.body), state_cores(attrs.body, attrs.loop_ndim)
    pick, *floats = element
    pool = {core: [x] for core, x in zip(CORES, floats)}
    if attrs.loop_ndim:
        pool |= {"KV": [floats[1][..., None] * floats[2][..., None, :]], "KK": [square]}
    for core, x in zip(states, state):
        pool[core].append(x)

    def some(core):
        """Any value, brought to `core` by sums and broadcasts."""
        own = rng.choice(list(pool))
        x = rng.choice(pool[own][-2:])
        if own == core:
            return m.moveaxis(x, -1, -2) if core == "KK" else x
        while own and not (len(own) == 1 and own in core):
            k = rng.randrange(len(own))
            x, own = rng.choice([m.mean, m.logsumexp])(x, k - len(own)), own[:k] + own[k + 1 :]
        if len(core) > len(own):
            x = x[..., None, :] if own == "V" else x[(..., *[None] * (len(core) - len(own)))]
        return x * pool[core][0]

    def grown(core):
        a, b, c = some(core), rng.choice(pool[core]), rng.choice(pool[core])
        index = pick[(..., *[None] * len(core))] if core else pick
        rules = [
            lambda: a * b + c,
            lambda: m.tanh(a - b),
            lambda: m.where(index > 0, a, c * 0.5),
        ]
        if core:
            along, keys = -rng.randint(1, len(core)), m.arange_like(a, -1) % 3
            rules += [
                lambda: m.cumsum(a, along) * 0.2,
                lambda: m.cumsum(a, -1, **rng.choice([{"window": 2}, {"by": keys}])) * 0.2,
                lambda: m.flip(b, along) + a,
                lambda: m.concatenate([a[..., 1:], b[..., :1]], -1),
                lambda: m.softmax(a, along) + b,
                lambda: b * m.take_along_axis(a, index % a.shape[-1], -1),
            ]
        if core == "K":
            rules += [lambda: (rng.choice(pool["KK"]) @ a[..., None])[..., 0] * 0.2]
        elif core[:1] == "K":
            rules += [lambda: rng.choice(pool["KK"]) @ a * 0.2]
        return rng.choice(rules)()

    for core in rng.choices(list(pool), k=rng.randint(0, 3)):
        pool[core].append(grown(core))
    # Each step forgets a little, so that rounding errors do not grow.
    update = [0.5 * x + 0.1 * m.tanh(0.5 * grown(core)) for core, x in zip(states, state)]
    return tuple(update), (grown(rng.choice(list(pool)[:3])), rng.choice([*state, *update]))


def _recurrence(attrs, start, data, square, *, by=None, length=None):
    shape = np.broadcast_shapes(*(x.shape[: attrs.loop_ndim] for x in data))
    place, rest = (shape, attrs.axis, attrs.reverse), tuple(np.delete(shape, attrs.axis))
    links = _previous(_fitted(0 if by is None else by, *place))
    n, series = len(links), np.arange(links.shape[1])
    rows = [_rows(x, *place) for x in data]
    square = np.broadcast_to(square, (len(series), *square.shape))
    # The last entry of each history is the start.
    history = [_rows(x[None], (n + 1, *rest), 0, False).copy() for x in start]
    blank = [np.zeros(x.shape[1:], x.dtype) for x in rows]
    shown = _step(_NUMPY, attrs, [x[-1] for x in history], blank, square)[1]
    ys = [np.zeros((n, *y.shape), y.dtype) for y in shown]
    lengths = np.broadcast_to(n if length is None else length, rest).reshape(len(series))
    for t in range(n):
        state = [x[links[t], series] for x in history]
        update, shown = _step(_NUMPY, attrs, state, [x[t] for x in rows], square)
        is_read = (n - 1 - t if attrs.reverse else t) < lengths
        update, shown = _where(is_read, update, state), _where(is_read, shown, [0] * len(shown))
        for array, value in zip([*history, *ys], [*update, *shown]):
            array[t] = value
    finals = [x[n - 1].reshape((*rest, *x.shape[2:])) for x in history if by is None]
    return *finals, *(_unrows(y, *place) for y in ys)


@opdef.define(attrs=Loop, reference=_recurrence)
def any_recurrence(attrs, start: Sequence, data: Sequence, square, *, by=None, length=None):
    def step(state, element):
        return _step(opdef, attrs, state, element, square)

    order, options = (attrs.axis, attrs.reverse), {"by": by, "length": length}
    finals, ys = topi.recur(step, start, data, *order, loop_ndim=attrs.loop_ndim, **options)
    return *(finals or ()), *ys


def _lagged(attrs, x):
    return x.take(np.maximum(np.arange(x.shape[attrs.axis]) - 1, 0), attrs.axis)


@opdef.define(attrs=Loop, reference=_lagged)
def lagged(attrs, x):
    axis = attrs.axis % x.ndim

    def element(*at):
        earlier = (*at[:axis], at[axis] - 1, *at[axis + 1 :])
        return topi.where(at[axis] > 0, x[earlier], x[at])

    return topi.compute(x.shape, element)


@opdef.define(opaque=True, reference=np.copy)
def walled(x):
    return x


@opdef.define(reference=lambda x: x[x > 0])
def positives(x):
    return topi.compact(x > 0, x)
