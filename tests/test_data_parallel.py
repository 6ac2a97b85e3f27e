"""slope-mpi with the rest of Slope: its example, named dims and devices."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import slope
import slope_mpi as mpi
from slope_dims import dims

EXAMPLE = Path(__file__).parent.parent / "examples" / "data_parallel.py"


def test_two_ranks_print_what_one_process_does():
    env = {**os.environ, "UCX_TLS": "self,sm", "MPIEXEC_TIMEOUT": "180"}
    command = [sys.executable, EXAMPLE, "--backend", "numpy", "--epochs", "2", "--batch-size", "50"]
    figures = []
    for launcher in [], [Path(sys.executable).with_name("mpiexec"), "-n", "2"]:
        options = {"env": env, "stdin": subprocess.DEVNULL, "text": True, "timeout": 200}
        printed = subprocess.check_output([*launcher, *command], **options)
        figures.append([float(number) for number in re.findall(r"\d+\.\d+", printed)])
    assert figures[1] == pytest.approx(figures[0], abs=0.002)
    assert figures[0][-1] > 85


def test_named_dims_are_kept_or_refused():
    i = dims(1)
    x = slope.arange(6.0).reshape(2, 3)
    assert mpi.all_reduce(x[i], "mean").order(i).tolist() == x.tolist()
    assert mpi.shard(x[i]).order(i).tolist() == x.tolist()
    with pytest.raises(slope.errors.ShapeError, match="named dims"):
        mpi.all_gather([x[i]])


def test_a_result_goes_back_to_its_device():
    for device in slope.devices():
        total = mpi.all_reduce(slope.tensor([1.0, 2.0], device=device))
        assert (total.device, total.tolist()) == (device, [1, 2])
