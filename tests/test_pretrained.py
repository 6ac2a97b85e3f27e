"""The examples' models, with their published weights, against transformers and plain torch."""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as TF

import slope

pytestmark = pytest.mark.pretrained

EXAMPLES = Path(__file__).parent.parent / "examples"
# Longer than the decoder's grain, and not a multiple of it.
PROMPT = (
    "The lighthouse keeper climbed the stairs every evening, counted the ships on the horizon, "
    "wrote their names in a small green book, and lit the lamp. One night in November, however, he"
)


@pytest.fixture
def example(monkeypatch):
    """Imports a module of the examples."""
    monkeypatch.syspath_prepend(EXAMPLES)
    return __import__


def run(script, *args, **options):
    command = [sys.executable, EXAMPLES / script, "--backend", "numpy", *map(str, args)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@functools.cache
def reference(folder):
    """The prompt's tokens, their logits, and the next 32 tokens."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    ids = AutoTokenizer.from_pretrained(folder)(PROMPT, return_tensors="pt").input_ids
    with torch.no_grad():
        more = model.generate(ids, max_new_tokens=32, do_sample=False, eos_token_id=None)
        return ids[0].tolist(), model(ids).logits[0].numpy(), more[0, ids.shape[1] :].tolist()


@pytest.mark.parametrize("name", ["gpt2", "chat"])
def test_language_models(example, backend, name, record_property):
    module, hub = example(name), example("hub")
    folder = hub.folder(module.MODEL)
    prompt, logits, tokens = reference(folder)
    model = module.load(folder)
    assert hub.tokenizer(folder).encode(PROMPT).ids == prompt
    error = np.abs(slope.jit(model)(slope.tensor(prompt)).numpy() - logits).max()
    record_property("largest error", error)
    assert error < 1e-3
    assert len(tokens) == 32
    assert list(example("decoding").Decoder(model, 96).generate(prompt, 32)) == tokens


def plain_resnet18(w, x):
    def normalised(x, conv, norm, stride):
        x = TF.conv2d(x, w[f"{conv}.weight"], None, stride, w[f"{conv}.weight"].shape[-1] // 2)
        return TF.batch_norm(
            x, *(w[f"{norm}.{k}"] for k in ("running_mean", "running_var", "weight", "bias"))
        )

    x = TF.max_pool2d(normalised(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for at in (f"layer{layer}.{block}" for layer in range(1, 5) for block in range(2)):
        stride = 2 if f"{at}.downsample.0.weight" in w else 1
        out = normalised(x, f"{at}.conv1", f"{at}.bn1", stride).relu()
        x = normalised(x, f"{at}.downsample.0", f"{at}.downsample.1", 2) if stride == 2 else x
        x = (normalised(out, f"{at}.conv2", f"{at}.bn2", 1) + x).relu()
    return TF.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"])


@pytest.fixture
def portrait():
    """The photograph of Grace Hopper in uniform that comes with matplotlib."""
    from matplotlib.cbook import get_sample_data

    return Path(get_sample_data("grace_hopper.jpg", asfileobj=False))


def test_resnet(example, backend, portrait, record_property):
    from safetensors.torch import load_file

    resnet = example("resnet")
    folder = example("hub").folder(resnet.MODEL)
    model, wanted = resnet.load(folder)
    x = resnet.read_image(portrait, wanted)
    expected = plain_resnet18(load_file(folder / "model.safetensors"), torch.from_dlpack(x))
    error = np.abs(slope.jit(model)(x).numpy() - expected.numpy()).max()
    record_property("largest error", error)
    assert error < 1e-3


def test_resnet_names_what_it_sees(portrait):
    assert "military uniform" in run("resnet.py", portrait)


def test_chat_in_bfloat16_stays_near_float32(example):
    chat = example("chat")
    folder = example("hub").folder(chat.MODEL)
    prompt, logits, _ = reference(folder)
    found = chat.load(folder, slope.bfloat16)(slope.tensor(prompt))
    assert found.dtype == slope.bfloat16
    assert (found.float().numpy().argmax(1) == logits.argmax(1)).mean() > 0.85


def rounded_as_q4_0(weight):
    """As llama.cpp has them: a block's extreme is the code -8, and its scale is a float16."""
    if weight.ndim != 2:
        return weight
    blocks = weight.numpy().reshape(-1, 32)
    scales = np.take_along_axis(blocks, abs(blocks).argmax(1)[:, None], 1) / -8
    codes = np.minimum(np.floor(blocks / np.where(scales == 0, 1, scales) + 8.5), 15) - 8
    return slope.tensor(codes * scales.astype("float16")).reshape(weight.shape)


def test_quantizing_keeps_the_perplexity(example, record_property):
    """On 4,096 tokens of Python's language reference."""
    from pydoc_data.topics import topics

    chat, hub = example("chat"), example("hub")
    model = chat.load(folder := hub.folder(chat.MODEL))
    names = "assignment calls customization import function naming objects try"
    texts = (" ".join(topics[name].split()) for name in names.split())
    rows = [slope.tensor(hub.tokenizer(folder).encode(text).ids[:513]) for text in texts]
    assert {len(row) for row in rows} == {513}
    loss = slope.jit(lambda model, row: slope.nn.functional.cross_entropy(model(row[:-1]), row[1:]))

    def perplexity(name, model):
        found = slope.stack([loss(model, row) for row in rows]).mean().exp().item()
        record_property(name, found)
        return found

    plain, theirs = perplexity("float32", model), slope.tree_map(rounded_as_q4_0, model)
    int8, int4 = (perplexity(name, slope.nn.quantize(model, name)) for name in ("int8", "int4"))
    allowed = 1.1 * (perplexity("Q4_0", theirs) - plain)
    assert abs(int8 / plain - 1) < 0.01 and int4 - plain <= allowed


def test_chat_with_quantized_weights():
    options = "--quantize", "int8", "--temperature", 0, "--tokens", 8
    assert "Paris" in run("chat.py", "What is the capital of France?", *options)


def test_chat_answers_two_turns_as_transformers_does(example):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = example("hub").folder(example("chat").MODEL)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer, messages = AutoTokenizer.from_pretrained(folder), []
    questions = ["What is the capital of France?", "And of Italy?"]
    for question in questions:
        messages.append({"role": "user", "content": question})
        given = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        answer = model.generate(**given, max_new_tokens=12, do_sample=False)[
            0, given.input_ids.shape[1] :
        ]
        messages.append(
            {"role": "assistant", "content": tokenizer.decode(answer, skip_special_tokens=True)}
        )
    found = run("chat.py", "--temperature", 0, "--tokens", 12, input="\n".join(questions))
    assert found == "".join(message["content"] + "\n" for message in messages[1::2])


def test_fine_tuning_learns_a_file_and_transformers_loads_the_result(tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    text, out = tmp_path / "mes notes é.txt", tmp_path / "tuned"
    text.write_bytes(("The password is żółw.\r\n" * 30).encode("utf-16"))
    run("gpt2_finetune.py", text, "--out", out, "--steps", 12, "--length", 24, "--lr", 3e-4)
    found = run("gpt2.py", "The password is", "--model", out, "--temperature", 0, "--tokens", 10)
    assert found.startswith("The password is żółw.\n")
    tokenizer = AutoTokenizer.from_pretrained(out)
    prompt = tokenizer("The password is", return_tensors="pt")
    theirs = AutoModelForCausalLM.from_pretrained(out).generate(**prompt, max_new_tokens=10)
    assert found == tokenizer.decode(theirs[0]) + "\n"
