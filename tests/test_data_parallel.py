"""The data-parallel example learns the same on two ranks as alone."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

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
