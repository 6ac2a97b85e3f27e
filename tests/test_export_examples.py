"""The examples' exports, where Slope is not installed."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from exporting import built, iree_run_module, output, python_without_slope

EXAMPLES = Path(__file__).parent.parent / "examples"


def outside_python(backend, folder, given, count):
    """The first of `count` outputs for an input file, from the C program or IREE's tool."""
    if backend == "halide":
        program = built(folder, folder.parent / "predict")
        text = output(program, folder / "weights.safetensors", given)
        return np.array(text.splitlines()[0].split()[1:], float)
    first, *rest = [folder.parent / f"output{i}.npy" for i in range(count)]
    output(
        *iree_run_module(folder, f"--input=@{given}", *(f"--output=@{x}" for x in (first, *rest)))
    )
    return np.load(first).ravel()


@pytest.mark.sweep_on("iree", "numpy")
def test_the_demo_classifier(backend, tmp_path):
    images, labels = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    options = "--backend", backend, "--export", tmp_path / "digits"
    printed = output(sys.executable, EXAMPLES / "mlp.py", *options)
    np.savez(tmp_path / "test.npz", images=np.float32(images[::5]), labels=labels[::5])
    script = """
        import digits
        images, labels = np.load("test.npz").values()
        fixed = digits.manifest["inputs"][0]["shape"][0] == 1
        batches = images[:, None] if fixed else [images]
        found, probabilities = map(np.concatenate, zip(*map(digits.run, batches)))
        assert np.allclose(probabilities.sum(1), 1) and (probabilities.argmax(1) == found).all()
        print(f"{(found == labels).mean():.2%}", end="")
    """
    accuracy = python_without_slope(tmp_path / "venv", backend)(script, tmp_path)
    assert f"Test accuracy: {accuracy}" in printed and float(accuracy[:-1]) >= 96
    assert "Step time" in printed
    if backend != "numpy":
        label = int(re.search(r"has the label (\d)", printed)[1])
        found = outside_python(backend, tmp_path / "digits", tmp_path / "digits-sample.npy", 2)
        assert found.tolist() == [label] == [labels[::5][-1]]


@pytest.mark.pretrained
def test_gpt2(backend, tmp_path, record_property):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name, prompt = "distilbert/distilgpt2", "The lighthouse keeper climbed the stairs"
    reference = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    start = AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt").input_ids
    with torch.no_grad():
        tokens = reference.generate(start, max_new_tokens=12, do_sample=False, eos_token_id=None)
        wanted, tokens = reference(tokens).logits[0].numpy(), tokens[0].numpy()
    np.save(tmp_path / "tokens.npy", tokens)

    options = "--backend", backend, "--tokens", 12, "--export", tmp_path / "gpt2"
    output(sys.executable, EXAMPLES / "gpt2.py", prompt, *options)
    script = f"""
        import gpt2
        tokens, (length,) = {start[0].tolist()}, gpt2.manifest["inputs"][0]["shape"]
        for _ in range(12):
            padding = [0] * (length - len(tokens)) if isinstance(length, int) else []
            tokens.append(int(gpt2.run(tokens + padding)[len(tokens) - 1].argmax()))
        np.save("logits.npy", gpt2.run(tokens))
        print(*tokens)
    """
    printed = python_without_slope(tmp_path / "venv", backend)(script, tmp_path)
    assert list(map(int, printed.split())) == tokens.tolist()
    error = np.abs(np.load(tmp_path / "logits.npy") - wanted).max()
    record_property("largest error", error)
    assert error < 1e-3
    if backend != "numpy":
        logits = outside_python(backend, tmp_path / "gpt2", tmp_path / "tokens.npy", 3)
        assert np.abs(logits - wanted.ravel()).max() < 1e-3
