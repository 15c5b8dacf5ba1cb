"""The examples whose steps depend on data, each against another library."""

import numpy as np
import pytest
from support import run, same

import opdef
from examples import csr, fatigue, implied_volatility, nms, packed_decoding

pytestmark = [pytest.mark.slow, pytest.mark.ci]


def test_implied_volatility_and_its_slope(target):
    optimize, stats = map(pytest.importorskip, ("scipy.optimize", "scipy.stats"))

    def excess(volatility, price, forward, strike, years):
        law = stats.lognorm(s := volatility * years**0.5, scale=forward * np.exp(-s * s / 2))
        return forward * law.sf(strike * np.exp(-s * s)) - strike * law.sf(strike) - price

    def roots(price, *rest):
        return np.array([optimize.brentq(excess, 0.01, 2, x, 1e-14) for x in zip(price, *rest)])

    price, *rest, _ = implied_volatility.quotes(3)
    same(run(implied_volatility.implied_volatility, price, *rest), roots(price, *rest), 1e-7)
    slopes = run(
        opdef.grad(lambda *x: implied_volatility.implied_volatility(*x).sum()), price, *rest
    )
    same(slopes, (roots(price + 1e-4, *rest) - roots(price - 1e-4, *rest)) / 2e-4, 1e-4)


def test_nms_keeps_the_boxes_that_onnx_runtime_keeps(target):
    onnx, runtime = map(pytest.importorskip, ("onnx", "onnxruntime"))
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18]>
        nms (float[1, N, 4] boxes, float[1, 1, N] scores) => (int64[M, 3] kept)
        <int64[1] most = {1000}, float[1] threshold = {0.5}>
        { kept = NonMaxSuppression(boxes, scores, most, threshold) }""")
    boxes, scores = nms.detections(150)
    inputs = {"boxes": boxes[None], "scores": scores[None, None]}
    (kept,) = runtime.InferenceSession(model.SerializeToString()).run(None, inputs)
    same(run(nms.nms, boxes, scores, 0.5), kept[:, 2])


@pytest.mark.parametrize("width", [1, 70])
def test_a_sparse_product_matches_scipy(target, width):
    sparse, rng = pytest.importorskip("scipy.sparse"), np.random.default_rng(0)
    matrix = sparse.random_array((40, 30), density=0.08, format="csr", rng=rng)
    dense = rng.standard_normal((30, width))
    found = run(csr.csr_matmul, matrix.indptr, matrix.indices, matrix.data, dense)
    same(found, matrix @ dense, 1e-12, 1e-12)


def test_rainflow_counts_match_the_rainflow_package(target):
    peaks, expected = fatigue.turning_points(300), np.zeros(64)
    for size, _, count, *_ in pytest.importorskip("rainflow").extract_cycles(peaks):
        expected[int(size / 0.25)] += count
    same(run(fatigue.rainflow_counts, peaks, 0.25), expected)


def test_packed_decoding_matches_a_loop_for_each_sequence(target):
    torch = pytest.importorskip("torch")
    from examples.gated_delta import gated_delta_loop

    pool, slots, sequence, *tokens = inputs = packed_decoding.requests([1, 5, 0, 2])
    states, ys = pool.copy(), np.empty_like(tokens[2])
    for n in np.unique(sequence):
        own = (torch.from_numpy(x[sequence == n][None]) for x in tokens)
        final, y = gated_delta_loop(*own, torch.from_numpy(pool[slots[n]][None]))
        states[slots[n]], ys[sequence == n] = final[0], y[0]
    same(run(packed_decoding.decode, *inputs), (states, ys), 1e-4, 1e-5)
