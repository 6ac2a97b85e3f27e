"""CUDA with no GPU: the real runtimes on a stand-in for the driver."""

import os
import sys
from pathlib import Path

import pytest
from exporting import command, needs, output

HERE = Path(__file__).parent


@pytest.fixture
def stand_in(tmp_path):
    """The environment of a machine that has libcuda.so.1 but no libcuda.so, as containers do."""
    library = "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic", "-pthread"
    source = HERE / "cuda_stand_in.c"
    output("gcc", *library, "-Wall", "-Werror", source, "-ldl", "-o", tmp_path / "libcuda.so.1")
    paths = [str(tmp_path), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(paths)}


@needs("gcc", "iree", "halide")
@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is a library for Linux")
def test_the_runtimes_on_a_stand_in_for_the_driver(stand_in):
    pytest_there = sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"
    done = command(*pytest_there, HERE / "on_the_stand_in.py", env=stand_in, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
