"""Whole models from `transformers` match eager PyTorch."""

import contextlib

import pytest
import torch
from torch.testing import assert_close

import slope
from slope_torch import FallbackWarning, from_torch

hf = pytest.importorskip("transformers")

from architectures import ARCHITECTURES, build, small_config  # noqa: E402


def results(model, run, inputs):
    out = run(**inputs)[0]
    loss = (out * torch.arange(out.numel()).reshape(out.shape).cos()).sum()
    names, weights = zip(*(x for x in model.named_parameters() if x[1].requires_grad), strict=True)
    gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    return out, dict(zip(names, gradients, strict=True))


def check(name):
    model, inputs = build(name)
    out, gradients = results(model, torch.compile(model, backend="slope"), inputs)
    wanted, wanted_gradients = results(model, model, inputs)
    assert_close(out, wanted, rtol=1e-4, atol=1e-4 * wanted.abs().max().item())
    largest = max(x.abs().max().item() for x in wanted_gradients.values())
    for key, x in wanted_gradients.items():
        tolerance = 1e-3 * x.abs().max().item() + 1e-6 * largest
        assert_close({key: gradients[key]}, {key: x}, rtol=1e-3, atol=tolerance)


def test_one_architecture():
    check("llama")


@pytest.mark.porting
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_outputs_and_gradients(name):
    own_op = pytest.warns(FallbackWarning, match="transformers.grouped_mm_fallback")
    with own_op if name == "mixtral" else contextlib.nullcontext():
        check(name)


@pytest.mark.porting
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("freeze", [False, True])
def test_generate(cache, freeze, compiles):
    model = hf.AutoModelForCausalLM.from_config(small_config("llama", eos_token_id=None)).eval()
    settings = {"max_new_tokens": 12, "do_sample": False, "cache_implementation": cache}
    settings |= {"output_logits": True, "return_dict_in_generate": True}
    prompt = torch.randint(2, 99, (2, 5))
    wanted = model.generate(prompt, **settings)
    model.forward = torch.compile(model.forward, backend="slope", options={"freeze": freeze})
    got = model.generate(prompt, **settings)
    assert_close((got.sequences, got.logits), (wanted.sequences, wanted.logits))
    assert 1 <= len(compiles) <= 3  # the prompt, a first token, and any later one


@pytest.mark.porting
@pytest.mark.parametrize("name", ["bert", "llama", "t5", "vit", "convnext", "whisper"])
def test_from_torch(name):
    model, inputs = build(name)
    for part in model.modules():
        if hasattr(part, "config"):
            part.config.use_cache = False
    converted = from_torch(model, **inputs)
    out = slope.jit(converted)(**{key: slope.from_dlpack(x) for key, x in inputs.items()})
    assert set(converted.state_dict()) == set(model.state_dict())
    wanted = model(**inputs).last_hidden_state
    assert_close(torch.from_dlpack(out.last_hidden_state), wanted, rtol=1e-4, atol=1e-4)


def compiled_in_place(module):
    module.forward = torch.compile(module.forward, backend="slope", options={"freeze": True})


@pytest.mark.pretrained
@torch.no_grad()
def test_published_encoders():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    texts = ["A short sentence.", "And a rather longer one, which needs more tokens than that."]
    tokens = hf.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    vit = hf.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    image = {"pixel_values": torch.rand(1, 3, 224, 224) * 2 - 1}
    for model, inputs in (hf.AutoModel.from_pretrained(name), tokens), (vit, image):
        wanted = model(**inputs)[0]
        compiled_in_place(model)
        assert_close(model(**inputs)[0], wanted, rtol=1e-4, atol=1e-4)


def translation():
    name, text = "google-t5/t5-small", "translate English to German: The house is wonderful."
    inputs = hf.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")
    return hf.T5ForConditionalGeneration.from_pretrained(name), inputs


def transcription():
    name, time = "openai/whisper-tiny", torch.arange(48000) / 16000
    sound = torch.sin(2 * torch.pi * (220 + 110 * time.floor()) * time) / 4
    extract = hf.AutoFeatureExtractor.from_pretrained(name)
    inputs = extract(sound.numpy(), sampling_rate=16000, return_tensors="pt")
    return hf.WhisperForConditionalGeneration.from_pretrained(name), {**inputs, "language": "en"}


@pytest.mark.pretrained
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("load", [translation, transcription])
def test_published_models_generate(load, cache, compiles):
    model, inputs = load()
    settings = {"min_new_tokens": 8, "max_new_tokens": 8, "cache_implementation": cache}
    settings |= {"output_logits": True, "return_dict_in_generate": True, "num_beams": 1}
    wanted = model.generate(**inputs, **settings)
    compiled_in_place(model)
    compiled_in_place(model.get_encoder())
    got = model.generate(**inputs, **settings)
    assert torch.equal(got.sequences, wanted.sequences)
    assert_close(got.logits, wanted.logits, rtol=1e-3, atol=1e-3)
    assert 2 <= len(compiles) <= 5
