"""`python -m FOLDER` passes a sound export, and fails a damaged one."""

import hashlib
import importlib
import json
import shutil
import sys

import numpy as np
import pytest
from exporting import command, imported, needs, python_without_slope

import slope
from slope import TensorSpec, nn, optim
from slope.extend import Elementwise, apply
from slope.nn import functional as F

X = np.zeros((6, 5), np.float32)


@pytest.fixture
def check(capsys):
    """Checks a folder in this process, and gives the exit status and all that was printed."""

    def run(folder):
        package = imported(folder)
        status = importlib.import_module("._check", package.__name__).main(package.run)
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.setattr("slope._export.oracle._MOST_PASSES", 300)

    def run(fn, *args, backend="numpy", dynamic_dims=None, **options):
        jitted = slope.jit(fn, backend, dynamic_dims=dynamic_dims)
        return jitted.export(tmp_path / "model", *args, **options)

    return run


def recorded(folder):
    return json.loads((folder / "check.json").read_text())


def change(folder, name, contents):
    """Change a file and its digest, so that only running the export can show it."""
    assert contents != (folder / name).read_bytes()
    (folder / name).write_bytes(contents)
    manifest = json.loads((folder / "manifest.json").read_text())
    digest = hashlib.sha256(contents).hexdigest()
    manifest["files"][name] = {"bytes": len(contents), "sha256": digest}
    (folder / "manifest.json").write_text(json.dumps(manifest))


def classifier(folder, backend, target=None, activation=slope.tanh):
    """It has weights, ids and labels, a seed, a float, and inputs that it replaces."""
    slope.manual_seed(0)
    embed, head = nn.Embedding(11, 4), nn.Linear(4, 3)

    def fn(norm, ids, labels, scale):
        logits = head(F.dropout(activation(norm(embed(ids)) * scale), 0.25))
        return logits, F.cross_entropy(logits, labels), logits.argmax(1)

    ids, names = TensorSpec((40,), slope.int64), ["logits", "loss", "classes"]
    jitted = slope.jit(fn, backend)
    return jitted.export(
        folder, nn.BatchNorm1d(4), ids, ids, 1.0, target=target, output_names=names
    )


@pytest.fixture(scope="module", params=slope.backends())
def sound(request, tmp_path_factory):
    return classifier(tmp_path_factory.mktemp(request.param) / "my-model", request.param)


def test_it_needs_only_what_the_export_needs(sound, tmp_path):
    python_without_slope(tmp_path, imported(sound).manifest["backend"])
    for words in ["-m", "my-model"], [sound]:
        done = command(tmp_path / "bin" / "python", *words, cwd=sound.parent, env={"PATH": ""})
        assert done.returncode == 0, done.stderr
        assert " ms a call" in done.stdout and "ok: 6 of 6 outputs agree" in done.stdout


def test_ids_and_labels_cover_most_of_their_ranges(sound):
    *_, ids, labels, _, _ = recorded(sound)["samples"][0]["inputs"]
    assert [(x["low"], x["high"]) for x in (ids, labels)] == [(0, 8), (0, 2)]


def test_a_wrong_weight_is_noticed(sound, tmp_path):
    folder = shutil.copytree(sound, tmp_path / "model")
    weights = slope.load(folder / "weights.safetensors")
    (bias,) = (x.numpy() for x in weights.values() if x.shape == (3,))
    raw = (folder / "weights.safetensors").read_bytes()
    other = bias + np.float32([0, 0.003, 0])
    change(folder, "weights.safetensors", raw.replace(bias.tobytes(), other.tobytes()))
    done = command(sys.executable, "-m", "model", cwd=tmp_path)
    assert done.returncode == 1
    assert "the output 'logits' is wrong" in done.stderr and "running_mean" not in done.stderr


def test_a_wrong_kernel_is_noticed(sound, tmp_path, check):
    """The code of a slightly different function gets this one's figures."""
    backend = imported(sound).manifest["backend"]
    folder = classifier(tmp_path / "model", backend, activation=lambda x: slope.tanh(x * 1.005))
    change(folder, "check.json", (sound / "check.json").read_bytes())
    status, printed = check(folder)
    assert status == 1 and "the output 'logits' is wrong" in printed


@needs("iree")
@pytest.mark.skipif("vulkan" not in slope.devices(), reason="there is no vulkan device")
def test_on_a_gpu(tmp_path, check):
    status, printed = check(classifier(tmp_path / "model", "iree", "vulkan"))
    assert status == 0 and "6 of 6" in printed


def with_results_changed(folder, statement):
    """Make a numpy export apply a statement to its result, `y`."""
    body = "y = np.array(_run(*args)[0])", statement, "return [y]"
    wrapper = "\n    ".join(["\n_run = run\ndef run(*args):", *body])
    change(folder, "program.py", (folder / "program.py").read_bytes() + wrapper.encode())
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)


@pytest.mark.parametrize(
    ("fn", "dtype", "statement"),
    [
        (lambda x: x.exp(), "float32", "y[-1, -1] *= 1.1"),
        (lambda x: x.exp(), "float32", "y[7, 3] = np.nan"),
        (lambda x: x.exp(), "float32", "y[[0, 1]] = y[[1, 0]]"),
        (lambda x: x.exp(), "float32", "y = y.astype(np.float16).astype(np.float32)"),
        (lambda x: x.exp(), "float32", "y = y[1:]"),
        (lambda x: x.exp(), "float64", "y = y.astype(np.float32).astype(np.float64)"),
        (lambda x: x @ x.T, "float16", "y *= np.float16(1.02)"),
        (lambda x: x * 1j, "complex64", "y = y.conj()"),
        (lambda x: x * 1e-20, "float32", "y *= 0"),
        (lambda x: x.masked_fill(x > 0.2, -1e9), "float32", "y[y > -2] *= 1.01"),
        (lambda x: x + 2**60, "int64", "y[5, 5] += 1"),
        (lambda x: x.argsort(), "float32", "y[5, :2] = y[5, 1::-1]"),
        (lambda x: ~x, "bool", "y[5, 5] ^= True"),
        (lambda x: x + 1, "uint8", "raise RuntimeError('lost the device')"),
    ],
)
def test_each_kind_of_wrong_result_is_noticed(export, check, fn, dtype, statement):
    folder = export(fn, TensorSpec((100, 70), getattr(slope, dtype)))
    assert check(folder)[0] == 0
    with_results_changed(folder, statement)
    status, printed = check(folder)
    assert status == 1 and ("the output 'output' is" in printed or "lost the device" in printed)


def test_dynamic_dims_are_checked_at_two_sizes(export, check):
    folder = export(lambda x: (x[1:] - x[:-1]) / len(x[0]), X, dynamic_dims={"x": {0: "rows"}})
    assert check(folder)[0] == 0
    with_results_changed(folder, "y *= len(y) == 5")
    status, printed = check(folder)
    assert status == 1 and printed.count("is wrong") == 1
    assert "'rows' is 3: the output 'output' is wrong" in printed


def test_a_train_step_gives_no_nan_and_tight_tolerances(export, check):
    def step(model, opt, x, y):
        return opt(model, slope.grad(lambda model: F.cross_entropy(model(x), y))(model))

    model = nn.Sequential(nn.Linear(5, 64), nn.ReLU(), nn.Linear(64, 3))
    folder = export(step, model, optim.Adam(model), X, np.zeros(6, np.int64))
    assert check(folder)[0] == 0
    for output in recorded(folder)["samples"][0]["outputs"]:
        assert output["tolerance"] < 1e-3 and max(map(abs, output["sums"])) < 500


def root(x):
    def improve(carry):
        better = (carry[0] + x / carry[0]) / 2
        return better, (better - carry[0]).abs().max()

    return slope.while_loop(lambda carry: carry[1] > 5e-7, improve, (x, slope.tensor(1.0)))[0]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: F.binary_cross_entropy(x, x.flip(0)),  # which checks that they are probabilities
        lambda x: x.acosh(),
        lambda x: slope.while_loop(lambda y: y.min() < 100, lambda y: y * 2, x),
        lambda x: root(x * x + 0.5),  # added errors keep it from converging
        lambda x: (x[:0], x.bfloat16().exp().float(), 1.5),
    ],
)
def test_it_finds_inputs_that_the_function_takes(export, check, fn):
    backend = "halide" if "bfloat16" in fn.__code__.co_names else "numpy"
    if backend not in slope.backends():
        pytest.skip("bfloat16 needs halide")
    folder = export(fn, X, backend=backend)
    assert check(folder)[0] == 0
    (sample,) = recorded(folder)["samples"]
    assert all(
        abs(total) < 500 for output in sample["outputs"] for total in output["sums"]
    )  # no NaN


def test_an_output_that_rounding_decides_is_left_out_and_named(export, check):
    status, printed = check(export(lambda x: (x, (x.exp() * 1e9).sin()), X))
    assert status == 0 and "can change them: 'output[1]'" in printed and "1 of 2" in printed


@pytest.mark.parametrize(
    ("fn", "example", "reason", "timed"),
    [
        (lambda x: slope.while_loop(lambda y: y == y, slope.sin, x[0, 0]), X, "passes", False),
        (lambda i: slope.ones(4)[i + 9], np.int64([-9]), "raise IndexError", False),
        (lambda x: (x.exp() * 1e9).sin(), X, "rounding alone", True),
        (lambda x: x.sum(), TensorSpec((2**40,), slope.float32), "too large", False),
        (lambda x: slope.scan(lambda y, _: (y, None), x, None, length=10**6), X, "too long", None),
    ],
)
def test_a_function_that_cannot_be_checked_still_exports(export, check, fn, example, reason, timed):
    folder = export(fn, example)
    assert reason in recorded(folder)["unchecked"]
    if timed is not None:
        status, printed = check(folder)
        assert status == 2 and reason in printed and "ok" not in printed.split()
        assert ("ms a call" in printed) == timed


@needs("iree")
def test_a_lowering_with_no_eager_kernel_is_only_timed(export, check):
    negate = Elementwise("negate_on_iree_alone", "f")
    negate.lowerings["iree"] = lambda x, result: f"stablehlo.negate {x.name} : {result}"
    status, printed = check(export(lambda x: apply(negate, x), X, backend="iree"))
    assert status == 2 and "ms a call" in printed and "negate_on_iree_alone" in printed


def test_the_examples_values_leave_no_trace(tmp_path):
    fn, random = slope.jit(lambda x, i: x[i].sqrt(), "numpy"), np.random.default_rng(0)
    folders = [
        fn.export(tmp_path / name, random.random(9), random.integers(9, size=4)) for name in "ab"
    ]
    a, b = ({path.name: path.read_bytes() for path in folder.iterdir()} for folder in folders)
    assert a == b


def test_exporting_draws_no_random_numbers_and_ignores_debug_nans(export):
    slope.manual_seed(0)
    wanted = slope.rand(3).tolist()
    slope.manual_seed(0)
    jitted = slope.jit(lambda x: (x + slope.rand(5), (-x * x).sqrt()), "numpy")
    folder = export(jitted, X)
    assert slope.rand(3).tolist() == wanted
    with slope.debug_nans():
        assert recorded(export(jitted, X)) == recorded(folder)
    assert recorded(folder)["unchecked"] is None


def test_the_figures_are_small(export):
    folder = export(lambda x: x * 2, TensorSpec((1000, 1000), slope.float32))
    assert (folder / "check.json").stat().st_size < 1000


def test_a_changed_file_or_another_version_is_an_error(export, check):
    folder = export(lambda x: x * 2, X)
    with (folder / "kernels.py").open("a") as file:
        file.write("\n")
    status, printed = check(folder)
    assert status == 1 and "kernels.py is not the file that was exported" in printed
    (folder / "check.json").write_text(json.dumps({**recorded(folder), "version": 2}))
    with pytest.raises(SystemExit, match="has version 2"):
        check(folder)
    (folder / "check.json").unlink()
    with pytest.raises(SystemExit, match="cannot be read"):
        check(folder)
