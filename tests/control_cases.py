"""Programs whose steps depend on data, each beside a plain Python loop that gives its result."""

import numpy as np

import topi

RNG = np.random.default_rng(0)
POSITIVE = RNG.uniform(0.5, 40, (3, 7))
VECTOR, MATRIX = RNG.standard_normal(5), RNG.standard_normal((5, 5))
ROWS = RNG.standard_normal((20, 6))
LENGTHS = np.array([0, 6, 1, 3, 5] * 4)
ENDS, COLUMNS = np.array([0, 2, 2, 7, 8]), np.array([1, 4, 0, 1, 2, 3, 4, 2])
ENTRIES, DENSE = RNG.standard_normal(8), RNG.standard_normal((5, 9))


class Plain:
    """`topi`'s control, in Python on NumPy's values."""

    exp, sin, tanh, sum, abs, max, full = np.exp, np.sin, np.tanh, np.sum, np.abs, np.max, np.full

    def while_loop(cond, body, state, max_steps=None):
        while cond(state):
            state = body(state)
        return state

    def cond(pred, if_true, if_false, *operands):
        return (if_true if pred else if_false)(*operands)

    def compute(shape, element):
        return np.array([element(*at) for at in np.ndindex(shape)]).reshape(shape)

    def recur(step, initial, data, loop_ndim=None, length=None, reverse=False, axis=1):
        finals, ys = [], np.zeros_like(data)
        for i, row in enumerate(data):
            state = initial if loop_ndim is None else initial[0]
            for t in range(len(row) if length is None else length[i])[:: -1 if reverse else 1]:
                state, ys[i, t] = step(state, row[t])
            finals.append(state)
        return np.array(finals), ys


def _root(m, a, most):
    return m.while_loop(
        lambda x: m.abs(x * x - a) > 1e-10, lambda x: (x + a / x) / 2, 1.0, max_steps=most
    )


def _heavy(m, x):
    return m.exp(m.sin(m.tanh(m.exp(m.sin(x)))))


def in_a_compute(m, a, most=None):
    return m.compute(a.shape, lambda i, j: _root(m, a[i, j], most))


def of_one_scalar(m, a, most=None):
    return _root(m, a.sum(), most)


def in_a_step(m, a, most=None):
    return m.recur(lambda s, x: (_root(m, s + x, most), s), 1.0, a)


def through_a_table(m, table, most=None):
    def total(i):
        def body(s):
            return s[0] + 1, s[1] * 0.5 + table[s[0]]

        return m.while_loop(lambda s: s[0] < 5, body, (i, 0.0), max_steps=most)[1]

    return m.compute((table.shape[0] + 1,), total)


def nested(m, a, most=None):
    def element(i):
        def body(s):
            return s[0] + 1, _root(m, s[1] + a[0, i], most)

        return m.while_loop(lambda s: s[0] < i, body, (0, 1.0), max_steps=most)[1]

    return m.compute(a.shape[1:], element)


def of_tensors(m, v, w, most=None):
    return m.while_loop(
        lambda x: m.max(m.abs(x)) > 0.01, lambda x: m.tanh(w @ x) * 0.2, v, max_steps=most
    )


def of_tensors_in_a_step(m, rows, most=None):
    def step(state, x):
        new = m.while_loop(lambda v: m.sum(v * v) > 1, lambda v: v * 0.7, state + x, max_steps=most)
        return new, new * x

    return m.recur(step, m.full((1, 2), 0.5, "float64"), rows.reshape(20, 3, 2), loop_ndim=2)


def cheap_branches(m, v, most=None):
    return m.compute(v.shape, lambda i: m.cond(i > 0, lambda: v[i] - v[i - 1], lambda: 0))


def heavy_branches(m, v, most=None):
    def element(i):
        return m.cond(v[i] > 0, lambda x: _heavy(m, x), lambda x: _heavy(m, v[4 - i]) * x, v[i])

    return m.compute(v.shape, element)


def branch_with_a_loop(m, v, most=None):
    """Newton's method would never end on a negative number."""
    return m.compute(
        v.shape, lambda i: m.cond(v[i] > 0, lambda: _root(m, v[i], most), lambda: v[i])
    )


def branch_in_a_step(m, rows, most=None):
    def step(s, x):
        return m.cond(x > 0, lambda: (_heavy(m, s + x), s), lambda: (s - x, x))

    return m.recur(step, 0.0, rows)


def branches_of_tensors(m, v, w, most=None):
    def chosen(flag):
        return m.cond(flag, lambda x: w @ x, lambda x: x * m.sum(w), v)

    return chosen(v[0] > 0), chosen(v[0] <= 0)


def branch_in_a_loop(m, v, w, most=None):
    def body(s):
        return s[0] + 1, m.cond(s[0] % 2 == 0, lambda: m.tanh(w @ s[1]), lambda: s[1] + v)

    return m.while_loop(lambda s: s[0] < 3, body, (0, v), max_steps=most)[1]


def lengths(m, rows, n, most=None):
    return m.recur(lambda s, x: (m.tanh(s + x), s * x + 1), 0.5, rows, length=n)


def lengths_reversed(m, rows, n, most=None):
    return m.recur(lambda s, x: (m.tanh(s + x), s * x + 1), 0.5, rows, reverse=True, length=n)


def _lengths_of_tensors(m, data, n):
    def step(s, x):
        return m.tanh(s + x[:, None] * x), (s * x).sum(1) + 1

    start = m.full((1, data.shape[2], data.shape[2]), 0.5, "float64")
    return m.recur(step, start, data, loop_ndim=2, length=n)


def lengths_of_small_tensors(m, rows, n, most=None):
    return _lengths_of_tensors(m, rows.reshape(20, 3, 2), n // 2)


def lengths_of_large_tensors(m, rows, n, most=None):
    return _lengths_of_tensors(m, rows.reshape(4, 5, 6), n[1:5] - 1)


def _row_total(m, ends, i, term):
    if m is Plain:
        return sum(map(term, range(ends[i], ends[i + 1])), 0.0)
    k = topi.reduce_axis((ends[i], ends[i + 1]))
    return topi.sum(term(k), axis=k)


def sparse_times_dense(m, ends, columns, entries, dense, most=None):
    def element(i, j):
        return _row_total(m, ends, i, lambda k: entries[k] * dense[columns[k], j])

    return m.compute((ends.shape[0] - 1, dense.shape[1]), element)


def sparse_times_vector(m, ends, columns, entries, v, most=None):
    def element(i):
        return _row_total(m, ends, i, lambda k: m.exp(entries[k]) * v[columns[k]])

    return m.compute((ends.shape[0] - 1,), element)


def sparse_in_a_loop(m, ends, columns, entries, v, most=None):
    def body(s):
        return s[0] + 1, sparse_times_vector(m, ends, columns % 4, entries, s[1])

    return m.while_loop(lambda s: s[0] < 3, body, (0, v[:4] * 1), max_steps=most)[1]


CASES = {
    in_a_compute: (POSITIVE,),
    of_one_scalar: (POSITIVE,),
    in_a_step: (np.abs(ROWS),),
    through_a_table: (VECTOR,),
    nested: (POSITIVE,),
    of_tensors: (VECTOR, MATRIX),
    of_tensors_in_a_step: (ROWS,),
    cheap_branches: (VECTOR,),
    heavy_branches: (VECTOR,),
    branch_with_a_loop: (VECTOR,),
    branch_in_a_step: (ROWS,),
    branches_of_tensors: (VECTOR, MATRIX),
    branch_in_a_loop: (VECTOR, MATRIX),
    lengths: (ROWS, LENGTHS),
    lengths_reversed: (ROWS, LENGTHS),
    lengths_of_small_tensors: (ROWS, LENGTHS),
    lengths_of_large_tensors: (ROWS, LENGTHS),
    sparse_times_dense: (ENDS, COLUMNS, ENTRIES, DENSE),
    sparse_times_vector: (ENDS, COLUMNS, ENTRIES, VECTOR),
    sparse_in_a_loop: (ENDS, COLUMNS, ENTRIES, VECTOR),
}
