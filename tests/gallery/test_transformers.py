"""Models of `transformers` give the same logits, gradients and text with opdef's layers."""

import importlib

import pytest

torch = pytest.importorskip("torch")


@pytest.fixture(params=["mamba", "delta"])
def example(request):
    pytest.importorskip("transformers")
    return importlib.import_module(f"examples.transformers_{request.param}")


@pytest.mark.ci
@pytest.mark.slow
def test_logits_gradients_and_cached_generation(example):
    model, prompt = example.small_model(), torch.randint(50, (2, 21))

    def trained_and_sampled():
        result = model(prompt, labels=prompt, use_cache=False)
        gradients = torch.autograd.grad(result.loss, list(model.parameters()))
        text = model.generate(
            prompt,
            max_new_tokens=4,
            do_sample=False,
            return_dict_in_generate=True,
            output_logits=True,
        )
        return result.logits, gradients, text.sequences, text.logits

    theirs = trained_and_sampled()
    with example.patched():
        ours = trained_and_sampled()
    assert not torch.equal(ours[0], theirs[0])  # Other code ran.
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=2e-5)


@pytest.mark.slow
def test_bfloat16(example):
    model, prompt = example.small_model().bfloat16(), torch.randint(50, (2, 21))
    theirs = model(prompt).logits
    with example.patched():
        torch.testing.assert_close(model(prompt).logits, theirs, rtol=0.05, atol=0.15)
