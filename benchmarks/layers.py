"""A training step of one layer of `transformers`, with opdef and with its own PyTorch fallback."""

import contextlib
from collections.abc import Iterator

import torch
from transformers import MambaConfig, Qwen3NextConfig
from transformers.models.mamba.modeling_mamba import MambaMixer
from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextGatedDeltaNet

import opdef
from benchmarks.harness import Case
from examples import transformers_delta, transformers_mamba

torch.set_num_threads(opdef.get_num_threads())
WIDTH = 256


def _case(name, layer, patched, target) -> Case:
    x = torch.randn(4, 128, WIDTH, requires_grad=True)

    def step(context):
        with context():
            return torch.autograd.grad(layer(x).square().mean(), [x, *layer.parameters()])

    theirs = {"its fallback": lambda: step(contextlib.nullcontext)}
    return Case(f"{name}, 4 × 128 × {WIDTH}", lambda: step(patched), theirs, target, rtol=1e-3)


def cases() -> Iterator[Case]:
    torch.manual_seed(0)
    mixer = MambaMixer(MambaConfig(hidden_size=WIDTH), 0)
    yield _case("Mamba layer", mixer, transformers_mamba.patched, 3)
    heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
    sizes = {"linear_key_head_dim": 64, "linear_value_head_dim": 64}
    layer = Qwen3NextGatedDeltaNet(Qwen3NextConfig(hidden_size=WIDTH, **heads, **sizes), 0)
    yield _case("Gated-delta layer, 4 states of 64²", layer, transformers_delta.patched, 1.9)
