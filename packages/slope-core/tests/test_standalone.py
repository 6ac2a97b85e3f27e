"""What core does with nothing but the standard library."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import slope


def run_alone(script):
    """The output of a script, in an interpreter that can import no installed package but slope."""
    prelude = f"""
        import importlib.util, sys
        spec = importlib.util.spec_from_file_location("slope", {str(Path(slope.__file__))!r})
        slope = sys.modules["slope"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(slope)
    """
    source = textwrap.dedent(prelude) + textwrap.dedent(script)
    env = {name: value for name, value in os.environ.items() if not name.startswith("SLOPE_")}
    command = [sys.executable, "-I", "-S", "-c", source]
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_tracing_and_differentiating_need_no_numpy():
    printed = run_alone("""
        assert importlib.util.find_spec("numpy") is None
        f = slope.jit(slope.vmap(slope.grad(lambda x: (x * 2).sin())))
        print(f.lower(slope.TensorSpec((3,), slope.float32)).program)
    """)
    assert printed.startswith("program(v0: float32[3]):")
    assert "= cos(" in printed
    assert "sin" not in printed


def test_running_with_no_backend_says_what_to_install():
    printed = run_alone("""
        assert slope.backends() == []
        for call in lambda: slope.ones(2) + 1, lambda: slope.jit(slope.sin)(1.0):
            try:
                call()
            except slope.errors.BackendError as error:
                print(error)
    """)
    assert printed.count("no backend is installed") == printed.count("Install one") == 2


def test_importing_loads_only_the_standard_library():
    script = """
        import sys
        before = set(sys.modules)
        import slope
        slope.backends()
        print(*{name.partition(".")[0] for name in set(sys.modules) - before})
    """
    loaded = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], text=True)
    assert set(loaded.split()) - sys.stdlib_module_names == {"slope"}
