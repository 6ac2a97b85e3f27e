"""What the tests of exports share."""

import importlib.metadata
import importlib.util
import itertools
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import venv
from pathlib import Path

import pytest

import slope

_numbers = itertools.count()


def imported(folder):
    """An export as a package, under a name of its own."""
    name = f"exported_{next(_numbers)}"
    spec = importlib.util.spec_from_file_location(name, Path(folder, "__init__.py"))
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def needs(*tools):
    """Skips a test unless these backends and programs are installed."""
    missing = [x for x in tools if x not in slope.backends() and not shutil.which(x)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def command(*words, **options):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)


def output(*words, **options):
    done = command(*words, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def built(folder, program, *options, compiler="cc"):
    """A halide export's C program, built as its comment says, with every warning an error."""
    strict = "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"
    sources = folder / "main.c", folder / "libmodel.a"
    output(compiler, *strict, *options, *sources, "-lpthread", "-lm", "-o", program)
    return program


def iree_run_module(folder, *options):
    """The command line that runs an iree export."""
    from iree._runtime.libs import library_path

    files = f"--module={folder}/module.vmfb", f"--parameters=weights={folder}/weights.safetensors"
    return [Path(library_path, "iree-run-module"), *files, "--function=main", *options]


def python_without_slope(folder, backend):
    """Makes a virtual environment with only what a backend's exports need, and runs scripts in it.

    The packages' files are linked from this environment, so that nothing is downloaded.
    """
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for name in ["numpy", *["iree-base-runtime", "ml_dtypes"] * (backend == "iree")]:
        distribution = importlib.metadata.distribution(name)
        # IREE's compiler is in the same namespace package.
        tops = {Path(*x.parts[: 1 + (x.parts[0] == "iree")]) for x in distribution.files}
        for top in tops - {Path("..")}:
            (packages / top).parent.mkdir(exist_ok=True)
            (packages / top).symlink_to(distribution.locate_file(top))
    prelude = """
        import importlib.util, sys
        import numpy as np
        for name in "slope", "slope_numpy", "halide", "llvmlite":
            assert importlib.util.find_spec(name) is None, name
        assert not (importlib.util.find_spec("iree") and importlib.util.find_spec("iree.compiler"))
    """

    def run(script, cwd):
        source = textwrap.dedent(prelude) + textwrap.dedent(script)
        return output(folder / "bin" / "python", "-c", source, cwd=cwd, env={"PATH": ""})

    return run
