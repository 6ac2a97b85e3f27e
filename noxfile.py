"""The sessions that `./dev` runs. Each has an environment of its own under .nox."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Iterable
from pathlib import Path

import nox
from packaging.markers import Marker
from packaging.requirements import Requirement

nox.needs_version = ">=2025.10"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["test"]
nox.options.download_python = "never"
nox.options.error_on_missing_interpreters = False

ROOT = Path(__file__).parent
CALLER = Path(os.environ.get("SLOPE_CALLER", ROOT))  # where `./dev` was called from
DIST = ROOT / "dist"
PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
ORACLE_PYTHON = "3.11"  # the only one that gets torch; the others skip the tests that need it
TORCH = "torch==2.13.0"
PYTEST = ("pytest", "pytest-xdist")
BUILD = ("build", "hatchling", "twine")
DEMO = ("scikit-learn", "tqdm")
EXAMPLES = ("-r", str(ROOT / "examples" / "requirements.txt"))
INTEGRATION = (TORCH, "safetensors", "einops", "scipy>=1.17", *EXAMPLES)

# pyenv's shims refuse the versions that are not selected, so offer nox those directly.
for found in Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser().glob("versions/3.*/bin"):
    os.environ["PATH"] += f"{os.pathsep}{found}"

# Modules are compiled when first imported, not when installed, since most of torch never is.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

BACKENDS = ["numpy", "iree", "halide"]
# For each package: the others that it or its tests need, and what else its tests need.
PACKAGES: dict[str, tuple[list[str], list[str]]] = {
    "core": ([], []),
    "numpy": (["core"], []),
    "loops": (["core", "numpy"], []),
    "iree": (["core", "numpy", "loops"], []),
    "halide": (["core", "numpy", "loops"], []),
    "dims": (["core", "loops", *BACKENDS], [TORCH]),
    "mpi": (["core", "loops", *BACKENDS], []),
    "torch": (["core", "loops", *BACKENDS], [TORCH]),
}


def folder(name: str) -> Path:
    """Where a package is. The example backend, `c`, is tested like the others but not released."""
    return ROOT / ("packages" if name in PACKAGES else "examples") / f"slope-{name}"


def for_python(session: nox.Session, requirements: Iterable[str]) -> list[str]:
    """The requirements, less torch unless this is the Python that has it."""
    return [r for r in requirements if r != TORCH or session.python == ORACLE_PYTHON]


def applies(session: nox.Session, marker: Marker | None) -> bool:
    """Whether an environment marker holds on this machine, with the session's Python."""
    python = {"python_version": session.python} if isinstance(session.python, str) else {}
    return marker is None or marker.evaluate(python)


def requirements(name: str) -> list[Requirement]:
    """What a package needs from outside, to be built and to run."""
    settings = tomllib.loads((folder(name) / "pyproject.toml").read_text(encoding="utf-8"))
    texts = *settings["build-system"]["requires"], *settings["project"]["dependencies"]
    return [Requirement(text) for text in texts if not text.startswith("slope-")]


def runs_here(session: nox.Session, name: str) -> bool:
    """False for a backend whose compiler has no wheels here, and slope-torch without torch."""
    if name == "torch":
        return session.python == ORACLE_PYTHON
    markers = [needed.marker for needed in requirements(name) if needed.marker]
    return name not in BACKENDS or not markers or any(applies(session, m) for m in markers)


def recommended(session: nox.Session) -> list[str]:
    """The packages that the README's command installs here."""
    text = (ROOT / "requirements.txt").read_text(encoding="utf-8")
    lines = re.findall(r"^\./packages/slope-(\w+)(?: ; (.*))?$", text, re.M)
    return [name for name, marker in lines if not marker or applies(session, Marker(marker))]


def install(session: nox.Session, packages: Iterable[str], *others: str) -> None:
    """Install those packages that run here, since tests take every backend that is installed."""
    install_all(session, [name for name in packages if runs_here(session, name)], *others)


def install_all(session: nox.Session, packages: Iterable[str], *others: str) -> None:
    """Install packages from this checkout, in one call so that pip looks for none on an index."""
    session.install("hatchling", "editables")
    paths = [part for name in packages for part in ("-e", str(folder(name)))]
    session.install("--no-build-isolation", "--no-compile", *paths, *for_python(session, others))


def pytest(session: nox.Session, *args: str | Path, may_be_empty: bool = False) -> None:
    """Run pytest on every core, with a compile cache that belongs to this checkout."""
    env = {"SLOPE_CACHE": os.environ.get("SLOPE_CACHE", str(ROOT / ".nox" / "compiled"))}
    env["OMP_NUM_THREADS"] = "1"  # or the idle threads of BLAS and torch spin on other tests' cores
    options = ("-q", "-n", "auto", "--dist", "worksteal", *args, *session.posargs)
    session.run("pytest", *options, env=env, success_codes=[0, 5] if may_be_empty else [0])


def pytest_everywhere(session: nox.Session, *args: str) -> None:
    """Run every folder of tests, each by itself because their file names overlap."""
    failed = []
    for tests in (*(folder(name) / "tests" for name in PACKAGES), ROOT / "tests"):
        try:
            pytest(session, *args, tests, may_be_empty=True)
        except nox.command.CommandFailed:
            failed.append(str(tests.relative_to(ROOT)))
    if failed:
        session.error(f"Tests failed in {', '.join(failed)}")


def run_script(session: nox.Session, script: str) -> None:
    """Run a script in the folder that `./dev` was called from, so that relative paths hold."""
    session.chdir(CALLER)
    session.run("python", str(ROOT / script), *session.posargs)


def queue_tests(session: nox.Session, python: str) -> None:
    """Queue each package's tests, and those across packages."""
    for name in (*(f"package-{python}({name})" for name in PACKAGES), f"integration-{python}"):
        session.notify(name, posargs=session.posargs)


@nox.session(python=False)
def test(session: nox.Session) -> None:
    """Lint, build the packages and the manual, and run the tests on one Python."""
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    if python not in PYTHONS:
        session.error(f"Slope needs one of Python {', '.join(PYTHONS)}, but this is {python}.")
    for name in ("lint", "build", "docs", "example_backend"):
        session.notify(name, posargs=[])
    queue_tests(session, python)


@nox.session(python=False)
def matrix(session: nox.Session) -> None:
    """Run the tests on each supported Python that is installed."""
    for python in PYTHONS:
        queue_tests(session, python)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and import-linter and mypy on the packages' source."""
    others = [name for name in PACKAGES if name != "torch"]
    install(session, others, "ruff==0.17.*", "mypy==2.5.*", "import-linter==2.18.*")
    session.install("--no-build-isolation", "--no-deps", "-e", str(folder("torch")))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-cache")
    session.run("mypy", *(folder(name) / "src" for name in (*PACKAGES, "c")))


@nox.session(python=PYTHONS)
@nox.parametrize("name", list(PACKAGES), ids=list(PACKAGES))
def package(session: nox.Session, name: str) -> None:
    """Test one package, with only what it declares and what its tests need."""
    if not runs_here(session, name):
        session.skip(f"slope-{name} does not run on this machine with Python {session.python}.")
    needed, others = PACKAGES[name]
    install(session, [*needed, name], *PYTEST, *others)
    pytest(session, folder(name) / "tests")


@nox.session(python=PYTHONS)
def integration(session: nox.Session) -> None:
    """Test every backend against torch and NumPy, and run the docs and examples."""
    install(session, PACKAGES, *PYTEST, *INTEGRATION)
    pytest(session, "tests")


@nox.session
def example_backend(session: nox.Session) -> None:
    """Install the manual's example backend and run the conformance kit on it."""
    install(session, ["core", "numpy", "c"], *PYTEST)
    pytest(session, folder("c") / "tests")


def floors(session: nox.Session) -> list[str]:
    """Each outside requirement of the packages, pinned to the lowest version that it admits."""
    pins = set()
    for name in PACKAGES:
        for needed in requirements(name):
            if applies(session, needed.marker) and needed.name != "torch":  # that is TORCH
                (floor,) = (part.version for part in needed.specifier if part.operator == ">=")
                pins.add(f"{needed.name}=={floor}")
    return sorted(pins)


@nox.session(python=ORACLE_PYTHON)
def lowest(session: nox.Session) -> None:
    """Run the tests with the lowest versions of the dependencies that the packages declare."""
    session.install(*floors(session))
    install(session, PACKAGES, *floors(session), *PYTEST, *INTEGRATION)
    pytest_everywhere(session)


@nox.session(python=ORACLE_PYTHON)
def sweep(session: nox.Session) -> None:
    """Run the long sweeps: every dtype, every op compiled, and 1,000 random programs a backend."""
    install(session, PACKAGES, *PYTEST, *INTEGRATION)
    pytest_everywhere(session, "-m", "sweep")
    session.notify("example_backend", posargs=["-m", "sweep"])


@nox.session(python=ORACLE_PYTHON)
def pretrained(session: nox.Session) -> None:
    """Download published models and compare them with their reference implementations."""
    install(session, PACKAGES, *PYTEST, *INTEGRATION, "transformers")
    pytest_everywhere(session, "-m", "pretrained", "-n", "0")


@nox.session(python=ORACLE_PYTHON)
def porting(session: nox.Session) -> None:
    """Run PyTorch's own operator tests, and `transformers`, on Slope and on slope-torch."""
    install(session, PACKAGES, *PYTEST, *INTEGRATION, "expecttest", "transformers==5.27.1")
    pytest_everywhere(session, "-m", "porting")


@nox.session
def array_api(session: nox.Session) -> None:
    """Run the Array API standard's suite: `./dev array_api CHECKOUT [pytest options]`."""
    suite = Path(CALLER, *session.posargs[:1]).resolve()
    if not (suite / "array_api_tests").is_dir() or not (suite / "array-api" / "spec").is_dir():
        session.error(
            "Name a checkout of the suite with its submodule: "
            "git clone --recurse-submodules https://github.com/data-apis/array-api-tests"
        )
    install(session, ["core", "numpy"], "-r", str(suite / "requirements.txt"))
    session.chdir(suite)
    session.run(
        *("pytest", "-q", "array_api_tests"),
        *("--xfails-file", ROOT / "tests" / "array_api_xfails.txt"),
        *("--max-examples", "30", "--disable-deadline", *session.posargs[1:]),
        env={"ARRAY_API_TESTS_MODULE": "slope.array_api", "ARRAY_API_TESTS_VERSION": "2024.12"},
    )


def build_alone(session: nox.Session, name: str, into: Path) -> Path:
    """Build an sdist from a lone copy of a package, and from that the wheel, which is returned."""
    for old in into.glob(f"slope_{name}-*"):
        old.unlink()
    with tempfile.TemporaryDirectory() as temporary:
        copy = Path(temporary, "package")
        shutil.copytree(folder(name), copy, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        source = copy / "src"
        wanted = {p.relative_to(source).as_posix() for p in source.rglob("*") if p.is_file()}
        session.run("pyproject-build", "--no-isolation", "--outdir", into, copy, silent=True)
    (wheel,) = into.glob(f"slope_{name}-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        if missing := wanted - set(archive.namelist()):
            session.error(f"{wheel.name} lacks {', '.join(sorted(missing))}")
    return wheel


@nox.session
def build(session: nox.Session) -> None:
    """Build each package's sdist and wheel into dist/, with constraints that make pip take them."""
    session.install(*BUILD)
    wheels = {name: build_alone(session, name, DIST) for name in PACKAGES}
    session.run("twine", "check", "--strict", *DIST.glob("slope_*"), silent=True)
    lines = [f"slope-{name} @ {wheel.as_uri()}\n" for name, wheel in wheels.items()]
    (DIST / "constraints.txt").write_text("".join(lines), encoding="utf-8")


@nox.session(name="install", requires=["build"])
def install_as_a_user(session: nox.Session) -> None:
    """Install Slope in each way into new environments, and resolve it for other platforms."""
    install(session, ["core"], *PYTEST, "pip>=25.3")
    pytest(session, "-n", "0", "-m", "install", "tests/test_install.py", "tests/test_platforms.py")


@nox.session(python=ORACLE_PYTHON, reuse_venv=False)
def release(session: nox.Session) -> None:
    """Build the package of a tag such as slope-iree-v0.1.0 into dist/TAG, and test its wheel."""
    tag = session.posargs.pop(0) if session.posargs else ""
    parts = re.fullmatch(rf"slope-({'|'.join(PACKAGES)})-v(\d[\w.]*)", tag)
    if not parts:
        session.error(f"Pass a tag slope-NAME-vVERSION, where NAME is one of {list(PACKAGES)}.")
    name, version = parts.groups()
    needed, others = PACKAGES[name]
    session.install(*BUILD)
    with tempfile.TemporaryDirectory() as temporary:
        own = Path(temporary, tag)
        wheel = build_alone(session, name, own)
        if (declared := wheel.name.split("-")[1]) != version:
            session.error(f"The tag says {version}, but slope-{name} is at version {declared}.")
        session.run("twine", "check", "--strict", *own.iterdir())
        siblings = [build_alone(session, other, Path(temporary)) for other in needed]
        session.install(*map(str, (wheel, *siblings)), *PYTEST, *others)
        pytest(session, folder(name) / "tests")
        shutil.copytree(own, DIST / tag, dirs_exist_ok=True)
    session.log(f"{DIST / tag} is ready. Nothing has been uploaded.")


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into site/, in strict mode. `./dev docs serve` shows it in a browser."""
    tools = ("mkdocs>=1.6,<2", "mkdocs-material<10", "mkdocstrings[python]")
    install(session, ["core"], *tools, "ruff")  # ruff lays out long signatures
    session.run("mkdocs", *(session.posargs or ["build"]), "--strict")


@nox.session
def demo(session: nox.Session) -> None:
    """Train a classifier. See `./dev demo --help`."""
    asked = [*session.posargs, os.environ.get("SLOPE_BACKEND", "")]
    named = [name for name in BACKENDS if any(word.split("=")[-1] == name for word in asked)]
    install_all(session, dict.fromkeys([*recommended(session), *named]), *DEMO)
    run_script(session, "examples/mlp.py")


@nox.session
def cuda_kit(session: nox.Session) -> None:
    """Export three train steps for CUDA, with a script that times PyTorch beside them."""
    install(session, ["core", "numpy", "loops", "iree"], *EXAMPLES)
    run_script(session, "benchmarks/cuda_kit.py")


@nox.session(python=ORACLE_PYTHON)
def bench(session: nox.Session) -> None:
    """Time Slope against JAX and PyTorch, or run another script of benchmarks/ by its name."""
    peers = TORCH, "jax", "transformers>=5.27", "onnx", "onnxruntime", "onnxscript"
    install(session, PACKAGES, *peers, *EXAMPLES)
    if session.posargs[:1] == ["precision"]:  # a cached build may be for another processor
        session.install("--no-cache-dir", "llama-cpp-python", "gguf")
    scripts = "sizes", "overheads", "pytorch", "precision", "science", "dims", "mpi", "report"
    other = bool(session.posargs) and session.posargs[0] in scripts
    run_script(session, f"benchmarks/{session.posargs.pop(0) if other else 'run'}.py")
