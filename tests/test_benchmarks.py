"""The benchmark's models agree with PyTorch's, and its report follows from the measurements."""

import importlib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

SMALL = [
    ("resnet", (4, 9, 4, 8)),
    ("separable", (4, 9, 4, 8)),
    ("transformer", (2, 8, 5, 3, 2, 11)),
    ("per_example", (3, 5, 4, 2)),
]


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module


def test_small_models_agree_with_torch(module, tmp_path):
    pytest.importorskip("torch")
    measuring = module("measuring")
    files = {label: str(tmp_path / f"{label}.npz") for label in ("numpy", "torch")}
    ours, theirs = (measuring.Worker(label, tmp_path) for label in files)
    with closing(ours), closing(theirs):
        for kind, sizes in SMALL:
            for worker in (ours, theirs):
                worker.ask("load", ["models", kind, sizes], files[worker.label])
            measuring.check_equal(files)


@pytest.mark.parametrize(
    "results",
    [
        {"0_0": [1.0, 2.1]},
        {"0_0": [1.0, np.nan]},
        {"0_0": [1, 2], "1_0": [1, 3]},
        {"0_0": [1, 2], "0_1": [3]},
    ],
)
def test_a_different_result_in_any_form_is_refused(module, tmp_path, results):
    measuring, files = module("measuring"), {name: tmp_path / f"{name}.npz" for name in "ab"}
    np.savez(files["a"], **results)
    np.savez(files["b"], **{"0_0": [1.0, 2.0]})
    with pytest.raises(measuring.MeasurementError, match="a differs from b"):
        measuring.check_equal(files)


def test_the_chart_has_the_worse_size_against_the_faster_peer(module, tmp_path, capsys):
    pytest.importorskip("matplotlib")
    measured = module("results").empty()
    peaks = {"gflops": 200, "bandwidth": {"4": 50}}
    measured["machine"] = {"processor": "a processor", "cores": 2, "versions": {}, **peaks}
    for name, ms in [("resnet 64x32x32x64x128", 188), ("resnet 61x30x28x60x116", 240)]:
        times = {"halide": ms, "jax.jit": 500, "torch": 400, "torch.compile": 200}
        measured["times"][name] = {label: {"ms": time} for label, time in times.items()}
    module("results").save(measured, tmp_path / "kept.json")
    module("report").show(module("results").load(tmp_path / "kept.json"), tmp_path / "chart.svg")
    text = capsys.readouterr().out
    assert "| models | halide ms | halide / jax.jit | halide / faster torch |" in text
    assert "| resnet 61x30x28x60x116 | 240 | 0.48 | 1.20 |" in text
    assert "| resnet 64x32x32x64x128 | 18.7 GFLOP | 50% |" in text
    assert ">1.20<" in (tmp_path / "chart.svg").read_text()
