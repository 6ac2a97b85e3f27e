"""The examples on tiny models and data made here, so that nothing is downloaded."""

import json
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import slope
from slope.backend import get_backend

EXAMPLES = Path(__file__).parent.parent / "examples"
FASHION = Path("/usr/share/datasets/fashion-mnist")
GPT2 = {"n_embd": 8, "n_head": 2, "n_layer": 2, "n_positions": 70, "vocab_size": 11}
GPT2 |= {"layer_norm_epsilon": 1e-5, "attn_pdrop": 0.1, "embd_pdrop": 0.1, "resid_pdrop": 0.1}
LLAMA = {"hidden_size": 16, "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 11}
LLAMA |= {"num_hidden_layers": 2, "intermediate_size": 8, "rms_norm_eps": 1e-5}
LLAMA |= {"max_position_embeddings": 70}


@pytest.fixture
def example(monkeypatch):
    """Imports a module of the examples."""
    monkeypatch.syspath_prepend(EXAMPLES)
    return __import__


def tiny(example, name):
    slope.manual_seed(0)
    model = example("gpt2").GPT2(GPT2) if name == "gpt2" else example("chat").Llama(LLAMA)
    return slope.tree_map(lambda x: slope.randn_like(x) if x.ndim > 1 else x, model).eval()


def greedy_without_a_cache(model, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(model(slope.tensor(tokens))[-1].argmax()))
    return tokens[len(prompt) :]


@pytest.mark.parametrize("name", ["gpt2", "chat"])
@pytest.mark.sweep_on("iree")
def test_cached_decoding_agrees_with_reading_everything_again(example, backend, name, monkeypatch):
    model, traces = tiny(example, name), []
    tokens = np.random.default_rng(0).integers(11, size=64).tolist()
    prompts = [tokens[:3], tokens[:40], tokens[:58], tokens[:35] + tokens[:2], tokens[9:41]]
    expected = [greedy_without_a_cache(model, prompt, 6) for prompt in prompts]
    assert len({tuple(answer) for answer in expected}) > 2
    decoding, hidden = example("decoding"), type(model).hidden
    monkeypatch.setattr(decoding, "PIECE", 32)
    monkeypatch.setattr(
        type(model), "hidden", lambda *args: traces.append(str(args[1].shape[0])) or hidden(*args)
    )
    decoder = decoding.Decoder(model, 64)
    assert [list(decoder.generate(prompt, 6)) for prompt in prompts] == expected
    assert traces == ["n", "1"]
    with pytest.raises(ValueError, match="leave room for 7 more"):
        next(decoder.generate(tokens[:58], 7))


def test_a_token_reads_what_the_cache_holds(example):
    def work(room):
        model = example("chat").Llama(LLAMA | {"max_position_embeddings": room})
        with slope.use_backend("numpy"), slope.profile(show=False) as profile:
            example("decoding").Decoder(model, room).feed([1])
        return sum(kernel.flops for kernel in profile.kernels)

    assert work(64) == work(4096) > 0


def test_an_answer_is_shown_as_it_is_made(example, capsys):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder, seen = decoders.ByteLevel(), []

    def tokens():
        for token in tokenizer.encode("aé🙂").ids[:-1]:
            yield token
            seen.append(capsys.readouterr().out)

    assert example("chat").streamed(tokens(), tokenizer) == "aé\ufffd"
    rest = capsys.readouterr()
    assert [*seen, rest.out] == ["a", "", "é", "", "", "", "\ufffd\n"]
    assert rest.err.startswith("[6 tokens, ") and rest.err.endswith(" tokens a second]\n")


def test_decoding_up_to_the_models_last_position(example):
    model, prompt = tiny(example, "gpt2"), [1, 2, 3] * 22
    with slope.use_backend("numpy"):
        found = list(example("decoding").Decoder(model, 1000).generate(prompt, 4))
    assert found == greedy_without_a_cache(model, prompt, 4)


def test_sampling_keeps_to_the_likeliest(example):
    slope.manual_seed(0)
    logits, sample = slope.tensor([1.0, 0.0, 3.0, 0.9]).log(), example("decoding").sample
    counts = np.bincount([sample(logits, 1.0, 2) for _ in range(400)], minlength=4)
    assert counts[1] == counts[3] == 0
    assert 270 < counts[2] < 330
    assert sample(logits, 1e-30, 99) == 2


TEXT = "Première ligne\n第二行 🙂\n\nمرحبي\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_text_as_people_save_it(example, tmp_path, encoding, newline):
    path = tmp_path / "notes.txt"
    path.write_bytes(("\ufeff" + TEXT.replace("\n", newline)).encode(encoding))
    assert example("gpt2_finetune").read_text(path) == TEXT


@pytest.mark.parametrize(
    ("encoding", "words"), [("cp1252", "line 2 .* not utf-8"), ("utf-16-le", "not utf-8")]
)
def test_text_whose_encoding_must_be_named(example, tmp_path, encoding, words):
    path, read_text = tmp_path / "notes.txt", example("gpt2_finetune").read_text
    path.write_bytes("one\ncafé".encode(encoding))
    with pytest.raises(ValueError, match=words):
        read_text(path)
    assert read_text(path, encoding) == "one\ncafé"


def test_pictures_as_cameras_and_editors_save_them(example, tmp_path):
    wanted = {"crop_pct": 1.0, "input_size": [3, 2, 2], "mean": [0.0] * 3, "std": [1.0] * 3}
    grey, turned = np.array([[0, 51], [102, 255]], np.uint8), Image.Exif()
    turned[0x0112] = 6  # to be shown a quarter turn clockwise
    see_through = np.dstack([grey * (grey < 255), (grey < 255) * np.uint8(255)])
    for pixels, options in [
        (grey, {}),
        (np.dstack([grey] * 3), {}),
        (grey.astype(np.uint16) * 257, {}),
        (see_through, {}),
        (np.rot90(grey), {"exif": turned}),
        (np.pad(grey, ((0, 0), (1, 1))), {}),
    ]:
        Image.fromarray(pixels).save(tmp_path / "picture.png", **options)
        found = example("resnet").read_image(tmp_path / "picture.png", wanted)
        np.testing.assert_allclose(found.numpy(), np.tile(grey / 255, (1, 3, 1, 1)), atol=1e-6)


def test_a_folder_with_another_kind_of_model_gets_one_line(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    command = [sys.executable, EXAMPLES / "gpt2.py", "--model", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.endswith("has model_type='bert', but this example needs 'gpt2'.\n")
    assert "Traceback" not in done.stderr


def training(data, out, backend, *options):
    script = EXAMPLES / "fashion_resnet.py"
    return [sys.executable, script, "--data", data, "--out", out, "--backend", backend, *options]


def check_resuming(folder, backend):
    rng = np.random.default_rng(0)
    for part in ("train", "t10k"):
        images, labels = (
            rng.integers(256, size=(60, 8, 8), dtype=np.uint8),
            rng.integers(3, size=60, dtype=np.uint8),
        )
        for name, x in [("images-idx3", images), ("labels-idx1", labels)]:
            header = struct.pack(f">4B{x.ndim}I", 0, 0, 8, x.ndim, *x.shape)
            (folder / f"{part}-{name}-ubyte").write_bytes(header + x.tobytes())
    options = "--epochs", "8", "--batch-size", "4", "--save-every", "4"
    whole, broken = (
        training(folder, folder / out, backend, *options) for out in ("whole", "broken")
    )
    subprocess.run(whole, check=True, capture_output=True)

    checkpoint = folder / "broken" / "checkpoint.safetensors"
    with subprocess.Popen(broken, stderr=subprocess.DEVNULL) as process:
        while not checkpoint.exists() and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert 0 < len(slope.load(checkpoint)["losses"]) < 120
    assert (
        "resuming after step"
        in subprocess.run(broken, check=True, capture_output=True, text=True).stdout
    )
    assert checkpoint.read_bytes() == (folder / "whole" / checkpoint.name).read_bytes()
    assert Image.open(folder / "broken" / "loss.png").size == (700, 400)
    return broken


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    command = check_resuming(tmp_path, "numpy")
    changed = subprocess.run([*command, "--lr", "0.5"], capture_output=True, text=True)
    assert (changed.returncode, "differs in lr" in changed.stderr) == (1, True)


@pytest.mark.sweep
def test_a_killed_run_resumes_on_every_backend(tmp_path, backend):
    check_resuming(tmp_path, backend)


@pytest.mark.sweep
@pytest.mark.skipif(not FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_small_resnet_reaches_91_percent(tmp_path):
    command = training(FASHION, tmp_path, get_backend().name)
    words = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert float(words[words.index("accuracy") + 1].rstrip("%")) >= 91
