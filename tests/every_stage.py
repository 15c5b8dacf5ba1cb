"""Functions of two (2, 3) arrays that between them have every kind of stage."""

import opdef
import topi


def doubled(x, out):
    out[...] = 2 * x


def weighted_scan(x, w):
    def binop(early, late):
        return early + late + w[0, 0] * early * late

    return topi.scanop(x, binop, 0, 1, initial=w[:, 1], return_final=True)


def table_walk(x, w):
    def step(state, v):
        return (state + (v > 0.5)) % 3, w[1, state] * v + topi.exp(w[0, 0])

    return topi.recur(step, 0, x, axis=0)


def matrix_state(x, w):
    def step(state, v):
        return topi.tanh(w.T @ (w @ state) + v[:, None]), topi.cumsum(v @ state)

    return topi.recur(step, w.T, x, axis=0, loop_ndim=1)


FUNCTIONS = {
    "views": lambda x, y: topi.concatenate([x.T.reshape(-1)[::-2], y[1], y.sum()[None]]) + x[0, 0],
    "scans": lambda x, y: (opdef.linear_recurrence(x, y, axis=0), opdef.cumprod(x, reverse=True)),
    "reductions": lambda x, y: (opdef.softmax(x * y, 0), opdef.argmax(x), opdef.max(y, 1)),
    "closure": weighted_scan,
    "recur": table_walk,
    "tensor state": matrix_state,
    "keys": lambda x, y: (
        topi.cumprod(x, 1, by=y > 0.5),
        topi.sum(x * y, 1, by=y[0] > 0.5, num_groups=2),
        topi.recur(lambda h, v: (h := topi.tanh(h * y[0, 0] + v), h), 0.0, x, by=x > 0.5)[1],
    ),
    "windows": lambda x, y: (
        topi.scanop(x * y, topi.logaddexp, 0, 1, window=2),
        topi.cumsum(x, 1, window=1 + (y > 0.5)),
    ),
    "gather": lambda x, y: opdef.take_along_axis(x, opdef.argsort(y), 1),
    "matmul": lambda x, y: (x @ y.T, x[0] @ y[1], x @ y[0], x[:, 0] @ y, x[None] @ y[:, :, None]),
    "extern": lambda x, y: topi.extern(doubled, [x[0, 0] * y], y.type),
    "capacity": lambda x, y: topi.compact(x > 0.5, y, size=4, fill_value=-1),
    "gradient": opdef.grad(lambda x, y: (opdef.sort(x) * opdef.cummax(x * y, 1)).sum(), (0, 1)),
}
