"""The sessions that `./dev` runs. Each has an environment of its own under .nox."""

from __future__ import annotations

import os
from pathlib import Path

import nox

nox.options.reuse_venv = "yes"
nox.options.sessions = ["test"]

ROOT = Path(__file__).parent
TORCH = "torch==2.13.0"
PYTEST = ("pytest", "pytest-xdist")

# For each package: the others that it or its tests need, and what else its tests need.
PACKAGES: dict[str, tuple[list[str], list[str]]] = {
    "core": ([], []),
    "numpy": (["core"], []),
    "iree": (["core", "numpy"], []),
    "halide": (["core", "numpy"], []),
    "dims": (["core", "numpy", "iree", "halide"], [TORCH]),
}
EXAMPLES = ("-r", str(ROOT / "examples" / "requirements.txt"))
DEMO = ("scikit-learn", "tqdm")


def install(session: nox.Session, packages: list[str], *others: str) -> None:
    """Install Slope's packages from this checkout, in one call so that pip finds them all here."""
    paths = [part for name in packages for part in ("-e", f"{ROOT}/packages/slope-{name}")]
    session.install(*paths, *others)


def pytest(session: nox.Session, *args: str) -> None:
    """Run pytest on every core, with a compile cache that belongs to this checkout."""
    env = {"SLOPE_CACHE": os.environ.get("SLOPE_CACHE", str(ROOT / ".nox" / "compiled"))}
    session.run(
        "pytest", "-q", "-n", "auto", "--dist", "worksteal", *args, *session.posargs, env=env
    )


def run_script(session: nox.Session, script: str) -> None:
    """Run a script in the folder that `./dev` was called from, so that relative paths hold."""
    session.chdir(os.environ.get("SLOPE_CALLER", ROOT))
    session.run("python", str(ROOT / script), *session.posargs)


@nox.session(python=False)
def test(session: nox.Session) -> None:
    """Run lint, each package's tests, and the tests across backends."""
    for name in ("lint", *(f"package({name})" for name in PACKAGES), "integration"):
        session.notify(name, posargs=session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and mypy on the packages' source."""
    install(session, list(PACKAGES), "ruff==0.17.*", "mypy==2.5.*")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy", *(f"packages/slope-{name}/src" for name in PACKAGES))


@nox.session
@nox.parametrize("name", list(PACKAGES), ids=list(PACKAGES))
def package(session: nox.Session, name: str) -> None:
    """Test one package, with only what it declares and what its tests need."""
    needed, others = PACKAGES[name]
    install(session, [*needed, name], *PYTEST, *others)
    pytest(session, f"packages/slope-{name}/tests")


def install_everything(session: nox.Session) -> None:
    """Install all packages, the oracles, and what the examples need."""
    install(session, list(PACKAGES), *PYTEST, TORCH, "safetensors", *DEMO, *EXAMPLES)


@nox.session
def integration(session: nox.Session) -> None:
    """Test every backend against torch and NumPy, and run the docs and examples."""
    install_everything(session)
    pytest(session, "tests")


@nox.session
def sweep(session: nox.Session) -> None:
    """Run the long sweeps: every dtype, every op compiled, and 2,000 random programs a backend."""
    install_everything(session)
    pytest(session, "-m", "sweep", "tests", *(f"packages/slope-{name}/tests" for name in PACKAGES))


@nox.session
def pretrained(session: nox.Session) -> None:
    """Download three published models and compare them with their reference implementations."""
    install_everything(session)
    session.install("transformers")
    pytest(session, "-m", "pretrained", "-n", "0", "tests")


@nox.session
def demo(session: nox.Session) -> None:
    """Train a classifier. See `./dev demo --help`."""
    install(session, ["core", "numpy", "iree", "halide"], *DEMO)
    run_script(session, "examples/mlp.py")


@nox.session
def bench(session: nox.Session) -> None:
    """Time the backends against JAX and PyTorch. `overheads` and `dims` are other benchmarks."""
    install(session, list(PACKAGES), TORCH, "jax")
    other = session.posargs[:1] in (["overheads"], ["dims"])
    run_script(session, f"benchmarks/{session.posargs.pop(0) if other else 'run'}.py")
