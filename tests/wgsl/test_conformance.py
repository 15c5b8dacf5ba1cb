"""The conformance tests and `opdef.check`, on Vulkan and with what Metal lacks turned off."""

import numpy as np
import pytest
from support import sample

import opdef
import topi
from opdef.checking import conformance


@pytest.mark.ci
@pytest.mark.sweep(8)
@pytest.mark.parametrize("case", conformance.CASES)
def test_conformance(case, wgsl):
    conformance.CASES[case](wgsl)


def compose(early, late):
    return early[0] * late[0], late[0] * early[1] + late[1]


def decay(gate, value):
    return topi.scanop((gate, value), compose, (1, 0), axis=-1)[1]


def decay_gradient(gate, value):
    return opdef.grad(lambda g, v: topi.sum(decay(g, v) ** 2), (0, 1))(gate, value)


def gated_delta(q, k, v, gate, beta, state):
    def step(S, x):
        q, k, v, gate, beta = x
        S = gate * S
        S = S + k[:, None] * (beta * (v - k @ S))
        return S, q @ S

    return topi.recur(step, state, (q, k, v, gate, beta), axis=1, loop_ndim=3)


def gated_delta_loop(q, k, v, gate, beta, S):
    out = np.empty_like(v)
    for t in range(q.shape[1]):
        S = gate[:, t, :, None, None] * S
        change = beta[:, t, :, None, None] * (v[:, t, :, None] - k[:, t, :, None] @ S)
        S = S + k[:, t, :, :, None] * change
        out[:, t] = (q[:, t, :, None] @ S)[:, :, 0]
    return S, out


def checked(compute, *examples, target, reference=None):
    op = opdef.define(compute, name=f"wgsl_{compute.__name__}", reference=reference)
    report = opdef.check(op, *examples, targets=[target])
    ran = {row.check for row in report.rows if row.ran and row.subject.endswith(str(target))}
    assert {"values", "memory"} <= ran


@pytest.mark.ci
@pytest.mark.slow
@pytest.mark.parametrize("compute", [decay, decay_gradient])
def test_check_passes_decay(compute, vulkan):
    gate = np.random.default_rng(0).uniform(0.1, 0.9, (4, 100)).astype("f4")
    checked(compute, gate, sample((4, 100), "f4"), target=vulkan)


def gated_delta_of_one_size(q, k, v, gate, beta, state):
    """Each new core size is compiled, so this leaves `check` only the loop axes to vary."""
    v, state = v.reshape(*v.shape[:3], 4), state.reshape(*state.shape[:2], 3, 4)
    return gated_delta(q, k, v, gate, beta, state)


@pytest.mark.slow
@pytest.mark.parametrize(
    "compute", [pytest.param(gated_delta_of_one_size, marks=pytest.mark.ci), gated_delta]
)
def test_check_passes_the_gated_delta_rule(compute, vulkan):
    shapes = (2, 5, 2, 3), (2, 5, 2, 3), (2, 5, 2, 4), (2, 5, 2), (2, 5, 2), (2, 2, 3, 4)
    rng = np.random.default_rng(0)
    examples = (rng.uniform(0.01, 0.2, x).astype("f4") for x in shapes)
    checked(compute, *examples, target=vulkan, reference=gated_delta_loop)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cumsum", "cumprod", "logcumsumexp", "softmax", "unique", "take"])
def test_check_passes_built_ins(name, wgsl):
    assert "no fault found" in str(opdef.check(opdef.get_op(name), targets=[wgsl]))
