"""Each example agrees with the tool that people use for its job, and runs as a program."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from support import run, same

import opdef
from examples import (
    biquad,
    csr,
    ctc,
    drawdown,
    dtw,
    ewm,
    gae,
    group_totals,
    hmm,
    kalman,
    kalman_solve,
    monte_carlo,
    run_lengths,
    top_p,
)

pytest.importorskip("matplotlib")
pd = pytest.importorskip("pandas")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_ewm_of_share_prices(target):
    table = pd.DataFrame(ewm.stocks())
    assert table.isna().any().all()
    same(run(ewm.ewm_mean, table.to_numpy(), 0.1), table.ewm(alpha=0.1).mean(), rtol=1e-12)


@pytest.mark.parametrize("alpha", [1e-3, 0.5, 1.0])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ewm_over_long_gaps_and_infinities(quick_target, rng, dtype, alpha):
    x = rng.standard_normal(3000, dtype)
    x[:3] = x[100:2500] = np.nan
    x[50], x[2600] = np.inf, -np.inf
    same(run(ewm.ewm_mean, x, alpha), pd.Series(x).ewm(alpha=alpha).mean(), atol=1e-12)


def test_volume_per_year(target):
    years, volumes = group_totals.trades()
    same(run(group_totals.group_cumsum, years, volumes), pd.Series(volumes).groupby(years).cumsum())


@pytest.mark.sweep(3)
@pytest.mark.parametrize("n", [0, 1, 1000, 200_000])
def test_group_totals_skip_nan(quick_target, rng, n):
    keys, values = rng.integers(0, n // 20 + 1, n), rng.standard_normal(n)
    values[rng.random(n) < 0.1] = np.nan
    expected = pd.Series(values).groupby(keys).cumsum()
    same(run(group_totals.group_cumsum, keys, values), expected, atol=1e-12)


def test_drawdown_of_share_prices(target):
    table, closes = pd.DataFrame(ewm.stocks()), pd.Series(drawdown.closes())
    for prices in (table, closes):
        same(run(drawdown.max_drawdown, prices.to_numpy()), 1 - (prices / prices.cummax()).min())


def looped_advantages(rewards, values, ends, gamma, lam):
    later, result = 0, np.empty_like(rewards)
    for t in reversed(range(len(rewards))):
        going = gamma * ~ends[t]
        result[t] = later = rewards[t] + going * values[t + 1] - values[t] + going * lam * later
    return result


@pytest.mark.parametrize("environments", [1, 19])
def test_advantages_match_a_loop(target, environments):
    batch = gae.rollout(500, environments)
    assert batch[2].any()
    same(run(gae.advantages, *batch, 0.99, 0.95), looped_advantages(*batch, 0.99, 0.95), atol=1e-4)


@pytest.mark.slow
def test_advantages_match_jax_and_a_new_gamma_compiles_nothing():
    jax_advantages = pytest.importorskip("benchmarks.gallery").jax_advantages
    batch = gae.rollout(300, 8)
    gae.advantages(*batch, 0.5, 0.5)
    before = opdef.compile_count()
    for factors in [(0.99, 0.95), (0.9, 1.0), (0.0, 0.0)]:
        same(gae.advantages(*batch, *factors), jax_advantages(*batch, *factors), atol=1e-4)
    assert opdef.compile_count() == before


def test_a_biquad_on_an_eeg(target):
    signal = pytest.importorskip("scipy.signal")
    sos, x = signal.butter(2, 0.1, output="sos"), biquad.eeg()
    state = signal.sosfilt_zi(sos) * x[:, :1]
    y, (after,) = signal.sosfilt(sos, x, zi=state[None])
    same(run(biquad.biquad, sos[0], x, state), (y, after), atol=1e-12)


@pytest.mark.parametrize(("dtype", "atol"), [("float32", 1e-5), ("float64", 1e-12)])
def test_uneven_chunks_through_a_cascade_are_one_signal(rng, dtype, atol):
    signal = pytest.importorskip("scipy.signal")
    sos = signal.butter(6, 0.2, output="sos").astype(dtype)
    x = rng.standard_normal((64, 1000), dtype)
    chunks = np.hsplit(x, [0, 1, 300, 300, 777])
    for section in sos:
        chunks = biquad.stream(section, chunks)
    same(np.hstack(list(chunks)), signal.sosfilt(sos, x), atol=atol)


@pytest.mark.parametrize("p", [0.0, 0.5, 0.9, 1.0])
def test_top_p_matches_pytorch(target, rng, p):
    torch = pytest.importorskip("torch")
    torch_top_p = pytest.importorskip("benchmarks.gallery").torch_top_p
    logits = 3 * rng.standard_normal((5, 700), "float32")
    logits[:, ::9] = -np.inf
    same(run(top_p.top_p, logits, p), torch_top_p(torch.from_numpy(logits), p).numpy())


def test_top_p_keeps_ties():
    logits = np.log([0.2, 0.5, 0.2, 0.1])
    assert np.isfinite(top_p.top_p(logits, 0.6)).tolist() == [True, True, True, False]
    assert np.isfinite(top_p.top_p(logits, 0.99, k=1)).tolist() == [False, True, False, False]


def test_runs_of_terrain(target):
    bands = run_lengths.terrain()[:20_000]
    values, lengths = run(run_lengths.run_lengths, bands)
    same(np.repeat(values, lengths), bands)
    assert np.diff(values).all() and lengths.all()


@pytest.mark.parametrize("n", [0, 1, 2, 1000, 200_000])
def test_runs_match_itertools(quick_target, rng, n):
    x = rng.random(n) < 0.2
    values, lengths = run(run_lengths.run_lengths, x)
    assert [*zip(values, lengths)] == [(k, len([*xs])) for k, xs in itertools.groupby(x)]


def test_offsets_match_scipy(target, rng):
    sparse = pytest.importorskip("scipy.sparse")
    matrix = rng.random((300, 20)) < 0.05
    offsets = run(csr.csr_offsets, matrix.sum(1, "int32"))
    same(offsets, sparse.csr_array(matrix).indptr.astype("int64"))


@pytest.mark.parametrize("lengths", [[], [2**31 - 1] * 3])
def test_offsets_of_no_rows_and_past_32_bits(quick_target, lengths):
    lengths = np.array(lengths, "int32")
    same(run(csr.csr_offsets, lengths), np.cumulative_sum(lengths, include_initial=True))


@pytest.mark.sweep(6)
@pytest.mark.parametrize(
    ("example", "printed"),
    [
        (ewm, "IBM    last    141.86, smoothed    129.70"),
        (group_totals, "2004:   853,228,800 shares"),
        (drawdown, "55.7%"),
        (gae, "gamma 0.999: deviation 3.208"),
        (biquad, "[0.59 0.51 0.66 0.69]"),
        (top_p, "p = 0.5: tokens kept in each row [12 12 12 21]"),
        (run_lengths, "138,632 cells in 17,382 runs"),
        (ctc, "each series uses: [97. 94. 91. 90.]"),
        (hmm, "[0 1 1 2 3 2 1 1 2 3 0 1]"),
        pytest.param(kalman_solve, "filter: 0.73", marks=pytest.mark.slow),
        pytest.param(monte_carlo, "worth 5.8", marks=pytest.mark.slow),
        pytest.param(kalman, "(they are 1): [0.95 0.97]", marks=pytest.mark.slow),
        (dtw, "warped wave: 0.04"),
        (csr, "offsets [0 2 2 5], row 2 holds [1 2 3]"),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_it_runs_as_a_program(example, printed):
    pytest.importorskip("scipy")
    assert printed in subprocess.check_output([sys.executable, example.__file__], text=True)
