"""The Mamba of `transformers`, with one opdef operator in place of its PyTorch loops."""

from unittest import mock

import torch
from transformers import MambaConfig, MambaForCausalLM
from transformers.models.mamba import modeling_mamba

import opdef
import topi


@opdef.define
def mamba_scan(x, dt, gate, B, C, A_log, D, dt_bias, state=None):
    """x, dt, gate: (batch, length, channels); B, C: (batch, length, N); A_log: (channels, N)."""

    def step(h, now):
        x, dt, A, B, C = now
        h = topi.exp(dt * A) * h + dt * x * B
        return h, C @ h

    A = -topi.exp(A_log.astype("float32"))
    start = topi.zeros_like(A[None]) if state is None else state.astype("float32")
    data = x, topi.softplus(dt + dt_bias), A[None, None], B[:, :, None], C[:, :, None]
    final, y = topi.recur(step, start, data, axis=1, loop_ndim=3)
    return ((y + D * x) * topi.silu(gate)).astype(x.dtype), final


_scan = opdef.to_torch(mamba_scan)


def scan_forward(mixer, x, dt, B, C, gate, cache, **_):
    """Stands in for `mamba_scan_forward`, for a prompt and for each token after it."""
    state = cache.get_recurrent_state(mixer.layer_idx) if cache is not None else None
    y, state = _scan(x.mT, dt.mT, gate.mT, B, C, mixer.A_log, mixer.D, mixer.dt_proj.bias, state)
    if cache is not None:
        cache.update_recurrent_state(state, mixer.layer_idx)
    return y.mT


def patched():
    """A context in which every Mamba layer uses opdef."""
    return mock.patch.object(modeling_mamba, "mamba_scan_forward", scan_forward)


def small_model():
    torch.manual_seed(0)
    return MambaForCausalLM(MambaConfig(vocab_size=50, hidden_size=24, num_hidden_layers=2))


if __name__ == "__main__":
    model, prompt = small_model(), torch.randint(50, (2, 40))
    theirs = model(prompt).logits
    with patched():
        print("The logits differ by at most", (model(prompt).logits - theirs).abs().max().item())
