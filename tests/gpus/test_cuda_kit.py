"""The kit for a CUDA machine, at tiny sizes and on the CPU."""

import json
import os
import sys
from pathlib import Path

import pytest
from exporting import command, needs, output

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "cuda_kit.py"


@needs("iree")
@pytest.mark.parametrize(
    "kind", ["mlp", *(pytest.param(x, marks=pytest.mark.sweep) for x in ("resnet", "transformer"))]
)
def test_the_kit_times_equal_steps_without_slope(tmp_path, kind):
    pytest.importorskip("torch")
    kit = tmp_path / "kit"
    output(sys.executable, SCRIPT, kit, "--tiny", "--target", "host", "--only", kind)
    (tmp_path / "slope.py").write_text("raise ImportError('that machine has no Slope')")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    compare = sys.executable, kit / "compare.py", "--modes", "eager", "--turns", "1"
    name, ours, theirs, ratio = output(*compare, env=environment).splitlines()[-1].split("|")[1:-1]
    assert kind in name
    assert float(ratio) == pytest.approx(float(ours) / float(theirs), rel=0.01, abs=0.01)
    if kind == "mlp":  # the default tests stay short
        return

    # With another learning rate, it is not the same step.
    index = json.loads((kit / "kit.json").read_text())
    index["steps"][kind]["optimiser"] = [5 * x for x in index["steps"][kind]["optimiser"]]
    (kit / "kit.json").write_text(json.dumps(index))
    done = command(*compare, env=environment)
    assert done.returncode == 1 and "slope differs from eager" in done.stderr


def test_a_folder_of_the_users_is_left_alone(tmp_path):
    (tmp_path / "models.py").write_text("mine")
    done = command(sys.executable, SCRIPT, tmp_path)
    assert "neither empty nor a kit" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
