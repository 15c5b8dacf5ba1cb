"""The examples with tensor states agree with the libraries that people use for their jobs."""

import numpy as np
import pytest
from support import run, same

import opdef
from examples import ctc, dtw, hmm, kalman

torch = pytest.importorskip("torch")


def test_gated_delta_trains_as_a_pytorch_loop_does():
    from examples.gated_delta import gated_delta, gated_delta_loop, random_inputs

    inputs = [x.double().requires_grad_() for x in random_inputs(2, 37, 2, 12)]

    def both_passes(layer):
        final, y = layer(*inputs)
        return final, y, *torch.autograd.grad(y.square().sum() + final.sum(), inputs)

    ours, theirs = both_passes(opdef.to_torch(gated_delta)), both_passes(gated_delta_loop)
    torch.testing.assert_close(ours, theirs)


def test_ctc_with_lengths(quick_target):
    log_probs, labels, _, _ = ctc.random_inputs(4, 21, 4, 5, "float64")
    rest = labels, np.array([21, 12, 1, 9]), np.array([5, 4, 0, 1])
    logits = torch.tensor(log_probs, requires_grad=True)
    losses = torch.nn.functional.ctc_loss(
        logits.log_softmax(-1).transpose(0, 1), *map(torch.tensor, rest), reduction="none"
    )
    losses.sum().backward()
    same(run(ctc.ctc_loss, log_probs, *rest), losses.detach().numpy(), 1e-12)
    slope = opdef.grad(lambda x, *rest: ctc.ctc_loss(opdef.log_softmax(x), *rest).sum())
    same(run(slope, log_probs, *rest), logits.grad.numpy(), 1e-9, 1e-12)


def test_ctc_ignores_the_padding_of_labels(quick_target):
    uniform, labels = np.full((1, 3, 3), -np.log(3)), np.array([[1, -100]])
    same(run(ctc.ctc_loss, uniform, labels, np.array([3]), np.array([1])), np.log([4.5]), 1e-12)


def test_ctc_with_narrow_lengths(quick_target):
    log_probs, labels, _, _ = ctc.random_inputs(1, 200, 30, 140, "float64")
    tensors = map(torch.tensor, (log_probs.swapaxes(0, 1), labels, [200], [140]))
    expected = torch.nn.functional.ctc_loss(*tensors, reduction="none").numpy()
    same(run(ctc.ctc_loss, log_probs, labels, *np.uint8([[200], [140]])), expected, 1e-12)


@pytest.mark.sweep(2)
def test_hmm(target):
    hmmlearn = pytest.importorskip("hmmlearn.hmm")
    rng, model = np.random.default_rng(0), hmmlearn.CategoricalHMM(5, n_features=3)
    model.startprob_, model.emissionprob_ = rng.dirichlet([1] * 5), rng.dirichlet([1] * 3, 5)
    allowed = np.triu(rng.random((5, 5)))  # It never goes back.
    model.transmat_ = allowed / allowed.sum(1, keepdims=True)
    seen = rng.integers(0, 3, (3, 30))
    with np.errstate(divide="ignore"):
        inputs = [np.log(x) for x in (model.emissionprob_.T[seen], model.transmat_)]
    inputs.append(np.log(model.startprob_)[None])
    same(run(hmm.hmm_likelihood, *inputs), [model.score(x[:, None]) for x in seen], 1e-12)
    best = tuple(map(np.array, zip(*(model.decode(x[:, None]) for x in seen))))
    same(run(hmm.viterbi, *inputs), best, 1e-12)


@pytest.mark.slow
@pytest.mark.ci
def test_kalman_and_the_gradient_of_its_likelihood(quick_target):
    statespace = pytest.importorskip("statsmodels.tsa.statespace.kalman_filter")
    readings, F, Q, H, noise, mean, cov = kalman.tracks(1, 20, "float64")

    def filtered(noise):
        model = statespace.KalmanFilter(2, 4, design=H, obs_cov=np.diag(noise), tolerance=0)
        model.bind(readings[0].copy())
        model["transition"], model["selection"], model["state_cov"] = F, np.eye(4), Q
        model.initialize_known(mean[0], cov[0])
        return model.filter()

    theirs = filtered(noise)
    expected = theirs.filtered_state.T[None], np.array([theirs.llf])
    same(run(kalman.kalman, readings, F, Q, H, noise, mean, cov), expected, 1e-9, 1e-12)
    slopes = [(filtered(noise + h).llf - filtered(noise - h).llf) / 2e-6 for h in 1e-6 * np.eye(2)]
    slope = opdef.grad(lambda *inputs: kalman.kalman(*inputs)[1].sum(), 4)
    same(run(slope, readings, F, Q, H, noise, mean, cov), slopes, 1e-6)


@pytest.mark.parametrize("batch", [1, 9])
def test_dtw(target, batch):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((batch, 11)), rng.standard_normal((batch, 7))
    table = np.full((12, 8, batch), np.inf)
    table[0, 0] = 0
    for i, j in np.ndindex(11, 7):
        before = np.min([table[i, j], table[i, j + 1], table[i + 1, j]], 0)
        table[i + 1, j + 1] = (a[:, i] - b[:, j]) ** 2 + before
    same(run(dtw.dtw, a, b), table[-1, -1], 1e-12)
