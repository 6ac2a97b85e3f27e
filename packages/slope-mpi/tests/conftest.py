import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import os, sys
import slope
import slope_mpi as mpi
rank, size = mpi.rank(), mpi.world_size()
"""


@pytest.fixture
def launch(tmp_path):
    """Runs a script on some ranks, or without mpiexec, and gives its status and all it printed."""

    def launch(ranks, source, prelude=PRELUDE, options=()):
        (tmp_path / "job.py").write_text(prelude + textwrap.dedent(source))
        mpiexec = [Path(sys.executable).with_name("mpiexec"), *options, "-n", str(ranks)]
        command = [*(mpiexec if ranks else ()), sys.executable, "job.py"]
        env = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
        paths = filter(None, [str(Path(__file__).parent), env.get("PYTHONPATH")])
        env |= {"UCX_TLS": "self,sm", "PYTHONPATH": os.pathsep.join(paths)}
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        with subprocess.Popen(command, cwd=tmp_path, env=env, text=True, **pipes) as job:
            try:
                output = job.communicate(timeout=180)[0]
            except subprocess.TimeoutExpired:
                job.terminate()  # mpiexec passes this on to the ranks, as it could not a kill
                pytest.fail(f"the job hung:\n{job.communicate(timeout=30)[0]}")
        return job.returncode, output

    return launch
