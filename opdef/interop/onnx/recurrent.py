"""Converters for ONNX's recurrent layers. Each series of a batch is a loop of its own."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from opdef import ops
from opdef.interop.onnx.loops import looped, step_inputs
from opdef.interop.onnx.node import Node, cast, converts, full, widened
from opdef.interop.onnx.shapes import positions
from topi.errors import AttrError, ParseError, TypeInferenceError, UnsupportedError

Activation = Callable[[Any], Any]

# Name -> its function of (x, alpha, beta), and the defaults of those that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "relu": (lambda x: ops.maximum(x, 0), ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "softplus": (ops.softplus, ()),
    "softsign": (lambda x: x / (1 + ops.abs(x)), ()),
    "leakyrelu": (lambda x, alpha: ops.where(x < 0, alpha * x, x), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: ops.where(x > alpha, x, 0), (1.0,)),
    "elu": (lambda x, alpha: ops.where(x < 0, alpha * ops.expm1(x), x), (1.0,)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * ops.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: ops.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
}
# Layer -> its number of gates, and its default activations.
_LAYERS = {
    "RNN": (1, ("Tanh",)),
    "GRU": (3, ("Sigmoid", "Tanh")),
    "LSTM": (4, ("Sigmoid", "Tanh", "Tanh")),
}
_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(names: Sequence[str], options: dict[str, Any]) -> Iterator[Activation]:
    """Yield the activations `names`. Each that needs an alpha or beta takes `options`' next."""
    given = [iter(options.get(name, ())) for name in ("activation_alpha", "activation_beta")]
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"the activation {name}")
        fn, defaults = _ACTIVATIONS[name.lower()]
        yield partial(fn, **dict(zip(("alpha", "beta"), map(next, given, defaults))))


def _expect(x: Any, name: str, *shape: Any) -> Any:
    """Check the input `x` against `shape`, and widen 16-bit floats. Pass None through."""
    if x is None:
        return None
    numbers = [(n, m) for n, m in zip(x.shape, shape) if isinstance(n, int) and isinstance(m, int)]
    if x.ndim != len(shape) or any(n != m for n, m in numbers):
        raise TypeInferenceError(f"{name}: expected the shape {shape}, got {x.shape}")
    return widened(x)


@converts(*_LAYERS, more=("activations", "activation_alpha", "activation_beta", "output_sequence"))
def _layer(
    node: Node,
    x: Any,
    w: Any,
    r: Any,
    b: Any = None,
    lengths: Any = None,
    initial_h: Any = None,
    initial_c: Any = None,
    peepholes: Any = None,
    *,
    direction: str,
    hidden_size: int | None = None,
    clip: float | None = None,
    layout: int = 0,
    input_forget: int = 0,
    linear_before_reset: int = 0,
    **options: Any,
) -> Any:
    """Convert RNN, GRU or LSTM. `x` is multiplied by `w` before the loop, for all steps at once."""
    if direction not in _BACKWARD:
        raise AttrError(f"direction: expected one of {', '.join(_BACKWARD)}, got {direction!r}")
    if x.ndim != 3 or r.ndim != 3:
        raise TypeInferenceError(f"X, R: expected rank 3, got {x.ndim} and {r.ndim}")
    (gates, usual), ways = _LAYERS[node.op_type], len(_BACKWARD[direction])
    names = options.get("activations") or usual * ways
    if len(names) < len(usual) * ways:
        raise AttrError(f"activations: expected {len(usual) * ways}, got {len(names)}")
    functions = list(_activations(names, options))

    def swapped(y: Any) -> Any:
        return ops.moveaxis(y, 0, 1) if layout and y is not None else y

    dtype, x = x.dtype, widened(swapped(x))
    batch, hidden = node.size(x, 1), hidden_size or node.size(r, 2)
    w = _expect(w, "W", ways, gates * hidden, x.shape[2])
    r = _expect(r, "R", ways, gates * hidden, hidden)
    b = _expect(b, "B", ways, 2 * gates * hidden)
    peepholes = _expect(peepholes, "P", ways, 3 * hidden)
    if lengths is not None:
        lengths = node.sequence_lens(_expect(lengths, "sequence_lens", batch), x, 0)
    zeros = full((ways, batch, hidden), 0, x.dtype)
    initial = [
        zeros if s is None else _expect(swapped(s), "the initial state", ways, batch, hidden)
        for s in [initial_h, initial_c][: 1 + (node.op_type == "LSTM")]
    ]

    def limited(v: Any) -> Any:
        return v if clip is None else ops.clip(v, -clip, clip)

    def one_way(way: int, backward: bool) -> list[Any]:
        f, g, h = (functions[way * len(usual) :] * 3)[:3]  # A layer may use fewer.
        inputs = ops.matmul(x, w[way].T).reshape(node.size(x, 0), batch, gates, hidden)
        weights = r[way].reshape(gates, hidden, hidden).transpose(2, 0, 1)
        bias = full((2, gates, hidden), 0, x.dtype) if b is None else b[way].reshape(2, gates, -1)
        start, data = [s[way] for s in initial], [inputs]
        data += [] if lengths is None else [positions(x[..., 0], 0) < lengths]
        params = step_inputs(start, data, 2)
        old, given = params[: len(start)], params[len(start)] + bias[0]

        def recurrent(state: Any, chosen: slice) -> Any:
            matrix = weights[:, chosen]
            count = matrix.shape[1]
            product = state @ matrix.reshape(hidden, count * hidden)
            return product.reshape(count, hidden) + bias[1, chosen]

        if node.op_type == "RNN":
            new = [f(limited(given + recurrent(old[0], slice(None))))[0]]
        elif node.op_type == "GRU":
            own = recurrent(old[0], slice(3 if linear_before_reset else 2))
            update, reset = f(limited(given[:2] + own[:2]))
            past = (
                reset * own[2] if linear_before_reset else recurrent(reset * old[0], slice(2, 3))[0]
            )
            new = [(1 - update) * g(limited(given[2] + past)) + update * old[0]]
        else:
            total = given + recurrent(old[0], slice(None))

            def gate(k: int, cell: Any) -> Any:
                peep = 0 if peepholes is None else peepholes[way].reshape(3, hidden)[k] * cell
                return f(limited(total[k] + peep))

            enter = gate(0, old[1])
            cell = (1 - enter if input_forget else gate(2, old[1])) * old[1]
            cell += enter * g(limited(total[3]))
            new = [gate(1, cell) * h(cell), cell]
        results = [*new, new[0]]
        if lengths is not None:
            results = [ops.where(params[-1], *pair) for pair in zip(results, [*old, 0])]
        return looped(params, results, start, data, loop_ndim=2, reverse=backward)

    *finals, ys = zip(*(one_way(*pair) for pair in enumerate(_BACKWARD[direction])))
    y = ops.stack(ys, 1)
    results = [y.transpose(2, 0, 1, 3) if layout else y, *(ops.stack(s, layout) for s in finals)]
    return [cast(result, dtype) for result in results]


@converts("LinearAttention")
def _linear_attention(
    node: Node,
    query: Any,
    key: Any,
    value: Any,
    past: Any = None,
    decay: Any = None,
    beta: Any = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str,
    scale: float,
    v_num_heads: int = 0,
    chunk_size: int = 0,
) -> Any:
    """Convert LinearAttention to a loop over (time, batch, heads). Query groups share a state."""
    rules = {"linear": "", "gated": "decay", "delta": "beta", "gated_delta": "decay and beta"}
    if update_rule not in rules:
        raise AttrError(f"update_rule: expected one of {', '.join(rules)}, got {update_rule!r}")
    optional = {name: x for name, x in (("decay", decay), ("beta", beta)) if x is not None}
    if " and ".join(optional) != rules[update_rule]:
        raise ParseError(f"the rule {update_rule} takes {rules[update_rule] or 'no decay or beta'}")
    heads, grouped = v_num_heads or kv_num_heads, v_num_heads or q_num_heads
    fits = q_num_heads == kv_num_heads or not v_num_heads
    if min(kv_num_heads, grouped) < 1 or grouped % kv_num_heads or not fits:
        raise AttrError(f"cannot group {q_num_heads}, {kv_num_heads} and {heads} heads")
    if any(x.ndim != 3 for x in (query, key, value, *optional.values())):
        raise TypeInferenceError("expected inputs of shape (batch, time, heads * width)")
    batch, time, group = node.size(query, 0), node.size(query, 1), grouped // heads

    def by_head(x: Any, count: int, *core: Any) -> Any:
        """Reshape `x` to (time, batch, heads, *core, width), repeating its `count` heads."""
        width = node.size(x, 2) // (count * (core[0] if core else 1))
        x = ops.moveaxis(cast(x, "float32").reshape(batch, time, count, *core, width), 1, 0)
        if count in (1, heads):
            return x
        spread = (time, batch, count, heads // count, *core, width)
        return ops.broadcast_to(x[:, :, :, None], spread).reshape(time, batch, heads, *core, width)

    data = [by_head(query, kv_num_heads, group), by_head(key, kv_num_heads), by_head(value, heads)]
    if decay is not None:
        gates = ops.exp(by_head(decay, heads))  # One for each head, or one for each key.
        keys = (*gates.shape[:-1], data[1].shape[-1])
        data.append(gates if gates.shape[-1] == 1 else ops.broadcast_to(gates, keys))
    data += [] if beta is None else [ops.moveaxis(cast(beta, "float32"), 1, 0)]
    shape = (batch, heads, data[1].shape[-1], data[2].shape[-1])
    start = full(shape, 0, "float32") if past is None else _expect(past, "past_state", *shape)
    params = step_inputs([start], data, 3)
    state, q, k, v = params[:4]
    state = state if decay is None else params[4][:, None] * state
    state = state + k[:, None] * (v if beta is None else params[-1] * (v - k @ state))
    kept = query.dtype if past is None else past.dtype
    results = [state, q @ state, *[state] * (node.num_outputs > 2)]
    final, y, *states = looped(params, results, [start], data, loop_ndim=3)
    y = y * (scale or ops.rsqrt(cast(ops.shape_of(data[1])[-1], "float32")))
    y = ops.moveaxis(y, 0, 1).reshape(batch, time, grouped * shape[-1])
    trajectory = [cast(ops.moveaxis(x, 0, 1), kept) for x in states]
    return [cast(y, query.dtype), cast(final, kept), *trajectory]
