"""The gated-delta layer of Qwen3-Next in `transformers`, with opdef in place of its fallbacks."""

from unittest import mock

import torch
from transformers import Qwen3NextConfig, Qwen3NextForCausalLM
from transformers.models.qwen3_next import modeling_qwen3_next

import opdef
import topi


@opdef.define
def qwen_delta(q, k, v, log_gate, beta, state=None):
    """q, k: (B, T, G, K); v: (B, T, H, V); log_gate, beta: (B, T, H). G heads of keys serve H."""

    def step(S, x):
        q, k, v, gate, beta = x
        S = gate * S
        S = S + k[:, None] * (beta * (v - k @ S))
        return S, q @ S

    def unit(x):
        x = x.astype("float32")
        x = x * topi.rsqrt((x * x).sum(-1, keepdims=True) + 1e-6)
        return topi.broadcast_to(x[:, :, :, None], (B, T, G, H // G, K)).reshape(B, T, H, K)

    (B, T, G, K), (H, V) = q.shape, v.shape[2:]
    start = topi.full((1, 1, K, V), 0, "float32") if state is None else state.astype("float32")
    data = unit(q), unit(k), v, topi.exp(log_gate), beta
    final, y = topi.recur(step, start, data, axis=1, loop_ndim=3)
    return (y * topi.rsqrt(topi.cast(K, "float32"))).astype(v.dtype), final


_rule = opdef.to_torch(qwen_delta)


def delta_rule(query, key, value, g, beta, initial_state=None, output_final_state=False, **_):
    """Stands in for the chunked fallback and for the recurrent one."""
    y, final = _rule(query, key, value, g, beta, initial_state)
    return y, final if output_final_state else None


def patched():
    """A context in which every gated-delta layer uses opdef."""
    names = "torch_chunk_gated_delta_rule", "torch_recurrent_gated_delta_rule"
    return mock.patch.multiple(modeling_qwen3_next, **dict.fromkeys(names, delta_rule))


def small_model():
    torch.manual_seed(0)
    config = Qwen3NextConfig(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        layer_types=["linear_attention", "full_attention"],
        mlp_only_layers=[0, 1],
        num_attention_heads=2,
        head_dim=16,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=8,
        linear_value_head_dim=12,
        initializer_range=0.3,
    )
    return Qwen3NextForCausalLM(config)


if __name__ == "__main__":
    model, prompt = small_model(), torch.randint(50, (2, 40))
    theirs = model(prompt).logits
    with patched():
        print("The logits differ by at most", (model(prompt).logits - theirs).abs().max().item())
