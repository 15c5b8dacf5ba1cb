"""`opdef.einsum` against NumPy's."""

import numpy as np
import pytest
from support import function_of, run, same, sample, seeds

import opdef


def _random_call(rng):
    lengths = dict(zip("abcD", rng.choice([0, 1, 2, 3, 5], 4, p=[0.04, 0.16, 0.3, 0.3, 0.2])))
    terms, arrays = [], []
    for k in range(rng.integers(1, 5)):
        labels = list(rng.choice([*lengths], rng.integers(0, 4)))
        thin = {label for label in labels if rng.random() < 0.1}
        shape = [1 if label in thin else lengths[label] for label in labels]
        if rng.random() < 0.3:
            at = rng.integers(len(labels) + 1)
            labels[at:at], shape[at:at] = ["..."], [(), (3,), (2, 1), (2, 3)][rng.integers(4)]
        terms.append("".join(labels))
        arrays.append(sample(shape, rng.choice(["float32", "int32", "int8", "float64"]), k))
    used = sorted(set("".join(terms)) - {"."})
    result = "->..." + "".join(rng.permutation(used)[: rng.integers(len(used) + 1)])
    return ",".join(terms) + result * (rng.random() < 0.7), arrays


@pytest.mark.parametrize("seed", seeds(30, 600))
@pytest.mark.sweep(1)
def test_random_subscripts(seed):
    subscripts, arrays = _random_call(np.random.default_rng(seed))
    same(opdef.einsum(subscripts, *arrays, target="generic"), np.einsum(subscripts, *arrays))


def test_the_scores_of_attention(target):
    q, k = sample((2, 7, 3, 5), "float32"), sample((2, 11, 3, 5), "float32", 1)
    q[1, 2, 0, 3] = np.nan
    scores = run(lambda q, k: opdef.einsum("bqhd,bkhd->bhqk", q, k), q, k)
    same(scores, np.einsum("bqhd,bkhd->bhqk", q, k))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "complex64"])
def test_dtypes(dtype):
    a, b = sample((3, 40), dtype), sample((40, 2), dtype, 1)
    a = a * (1 + 2j) if dtype == "complex64" else a
    same(opdef.einsum("ij,jk", a, b), np.einsum("ij,jk", a, b))


def test_each_call_gets_the_cheap_order_for_its_sizes():
    chain = opdef.jit(lambda a, b, c: opdef.einsum("ij,jk,kl->il", a, b, c))
    for i, j, k, m in [(200, 2, 200, 2), (2, 200, 2, 200)]:
        a, b, c = sample((i, j), "float32"), sample((j, k), "float32"), sample((k, m), "float32")
        same(chain(a, b, c, target="generic"), a @ b @ c)
        assert chain.arena_bytes < 1000


def test_in_graph_text_and_under_the_transforms():
    def product(a, b):
        return opdef.einsum("ij,jk->ki", a, b)

    a, b = sample((3, 4), "float32"), sample((4, 5), "float32", 1)
    same(opdef.build(opdef.parse(str(function_of(product, a, b))))(a, b), (a @ b).T)
    same(opdef.grad(lambda a, b: product(a, b).sum())(a, b), np.tile(b.sum(1), (3, 1)))
    same(opdef.vmap(product, (0, None))(np.stack([a, a]), b), np.stack([(a @ b).T] * 2))


@pytest.mark.parametrize(
    ("subscripts", "message"),
    [
        ("ij,jk", "the label 'j' has length 3 in operand 0, but 2 in operand 1"),
        ("ii,ij", "the label 'i' has lengths 2 and 3 in operand 0"),
        ("...,...", r"axis -1 of '\.\.\.' has length 3 in operand 0, but 4 in operand 1"),
        ("ij", "has 1 operands, got 2"),
        ("i,ik", "operand 0 has rank 2, which does not fit 'i'"),
        ("ij,ik->z", "the result's 'z' must appear once"),
        ("ij,ik->jj", "the result's 'j' must appear once"),
        ("...j,...k->jk", "the result has rank 3, which does not fit 'jk'"),
        ("i1,ik", "expected letters"),
    ],
)
def test_refusals(subscripts, message):
    with pytest.raises(opdef.OpdefError, match=message):
        opdef.einsum(subscripts, np.ones((2, 3)), np.ones((2, 4)))
