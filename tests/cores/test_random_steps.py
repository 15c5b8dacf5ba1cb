"""Random steps over vectors and matrices, and their gradients, against a loop in PyTorch."""

import random

import numpy as np
import pytest
from core_steps import Case, arrays, expected, ours
from support import LAYOUTS, same, seeds, to_device

import opdef

CORES = ["", "K", "V", "KV", "KK"]


def converted(rng, m, x, own, core, pool):
    """`x`, whose axes are the letters `own`, with the axes `core`: by sums and broadcasts."""
    if sorted(own) == sorted(core):
        return x if own == core and (len(set(core)) == len(core) or rng.random() < 0.5) else x.T
    while own and not (len(own) == 1 and own in core):
        axis = rng.randrange(len(own))
        x, own = rng.choice([m.mean, m.logsumexp])(x, axis), own[:axis] + own[axis + 1 :]
    x = x[:, None] if own and len(core) == 2 and own != core[1] else x
    return x * pool[core][0]


def random_step(seed, states, elements, shared):
    def step(m, state, x, *closed):
        rng, pool = random.Random(seed), {core: [] for core in CORES}
        for core, value in zip([*elements, *states, *shared], [*x, *state, *closed]):
            pool[core].append(value)

        def take(core):
            own = rng.choice(CORES)
            return converted(rng, m, rng.choice(pool[own][-3:]), own, core, pool)

        def grown(core):
            a, b, c = take(core), rng.choice(pool[core]), rng.choice(pool[core])
            rules = [
                lambda: a * b + c,
                lambda: m.tanh(a - b),
                lambda: m.where(a > 0.1, b, c * 0.5),
                lambda: m.sigmoid(a) * b,
            ]
            if core:
                rules += [
                    lambda: m.cumsum(a, len(core) - 1) * 0.2,
                    lambda: m.flip(b, (0,)) + a,
                    lambda: m.concatenate([a[1:], b[:1]]),
                    lambda: m.softmax(a, 0) + b,
                    lambda: b * a[m.argmax(converted(rng, m, c, core, core[0], pool))],
                ]
            if core[:1] == "K":
                rules += [lambda: rng.choice(pool["KK"]) @ a * 0.2]
            return rng.choice(rules)()

        for _ in range(rng.randint(2, 6)):
            core = rng.choice(CORES)
            pool[core].append(grown(core))
        update = tuple(m.tanh(grown(core) + rng.choice(pool[core])) for core in states)
        return update, (grown(rng.choice(CORES)), *rng.sample([*state, *update], rng.randint(0, 2)))

    return step


@pytest.mark.parametrize("seed", seeds(2, 150))
def test_a_random_step(quick_target, seed):
    rng = random.Random(seed)
    loop = rng.choice(["T", "BT", "TB", "BTH"])
    states, shared = rng.choices(CORES, k=rng.randint(1, 3)), rng.choices(CORES[1:], k=seed % 2)

    def thinned(axes):
        return "".join(c if rng.random() < 0.75 else "1" for c in axes)

    words = [thinned(loop.replace("T", "")) + core or "." for core in states]
    data = [(thinned(loop) if core else loop) + core for core in CORES]
    case = Case(
        random_step(seed, states, CORES, shared), *map(" ".join, (words, data, shared)), loop
    )
    sizes = {c: rng.choice([2, 3, 4, 9, 17, 33]) for c in "KV"}
    sizes |= {"B": rng.choice([1, 2, 9]), "H": rng.choice([2, 18]), "T": rng.choice([1, 2, 17])}
    sizes["T"] = min(sizes["T"], 2) if loop == "BTH" else sizes["T"]
    inputs, reverse = arrays(case, seed=seed, **sizes), rng.random() < 0.5
    results, cotangents, gradients = expected(case, inputs, reverse)
    inputs = [rng.choice(list(LAYOUTS.values()))(x) if seed % 3 == 0 else x for x in inputs]
    found, pull = opdef.vjp(ours(case, reverse), *to_device(tuple(inputs)))
    same(found, results, 1e-7, 1e-9)
    scale = max(np.abs(g).max() for g in gradients)
    same(pull(to_device(cotangents)), gradients, 1e-6, 1e-9 * scale)
