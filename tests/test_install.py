"""Slope as a user installs it: in new environments, outside the checkout. See `./dev install`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parent.parent
DIST = ROOT / "dist"
TRAIN = """
import slope
from slope import nn, optim
from slope.backend import get_backend

slope.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 4))
opt, x = optim.Adam(model, lr=1e-2), slope.randn(256, 4)

@slope.jit(donate_argnums=(0, 1))
def step(model, opt, x, y):
    loss, grads = slope.value_and_grad(lambda m: nn.functional.cross_entropy(m(x), y))(model)
    return *opt(model, grads), loss

losses = []
for _ in range(200):
    model, opt, loss = step(model, opt, x, x.argmax(1))
    losses.append(loss.item())
assert losses[0] > 1 and losses[-1] < 0.1, losses
print(get_backend().name)
"""


class Environment:
    """An empty virtual environment, which does not even hold pip."""

    def __init__(self, folder, python=sys.executable):
        subprocess.run([python, "-m", "venv", "--without-pip", folder / "venv"], check=True)
        self.folder, self.python = folder, folder / "venv" / "bin" / "python"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("SLOPE_", "PYTHON"))}
        self.env["SLOPE_CACHE"] = str(folder / "cache")

    def run(self, *command):
        options = {"cwd": self.folder, "env": self.env, "text": True, "timeout": 900}
        done = subprocess.run(command, capture_output=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def script(self, source):
        return self.run(self.python, "-c", source)

    def pip(self, *args):
        return self.run(sys.executable, "-m", "pip", "--python", self.python, *args)

    def install(self, *args):
        """Install, and see that pip asked no index about our names, which strangers may hold."""
        log = self.pip("install", "-vv", "--no-compile", *args)
        assert "to search for versions of slope" not in log
        return log

    def install_wheels(self, *names):
        return self.install("--constraint", DIST / "constraints.txt", *names)

    def origins(self):
        """For each installed package, the URL that it came from, or None for an index."""
        found = json.loads(self.pip("inspect"))["installed"]
        return {p["metadata"]["name"]: p.get("direct_url", {}).get("url") for p in found}

    def ours(self):
        return {name: url for name, url in self.origins().items() if name.startswith("slope")}

    def backends(self):
        return self.script("import slope; print(*slope.backends())").split()


@pytest.fixture
def new(tmp_path):
    return Environment(tmp_path)


def wheels(*names):
    return {f"slope-{n}": next(DIST.glob(f"slope_{n}-*.whl")).as_uri() for n in names}


def from_git(name):
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    return f"slope-{name} @ git+{ROOT.as_uri()}@{commit}#subdirectory=packages/slope-{name}"


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_core_alone_installs_nothing_else_and_traces(new, source):
    if source == "wheel":
        new.install_wheels("slope-core")
    else:
        new.install(from_git("core") if source == "git" else next(DIST.glob("slope_core-*.gz")))
    assert list(new.origins()) == ["slope-core"]
    assert new.backends() == []
    spec = "slope.TensorSpec((), slope.float32)"
    source = f"import slope; print(slope.jit(slope.grad(slope.sin)).lower({spec}).program)"
    assert "cos(" in new.script(source)
    assert "no backend is installed" in new.run(new.python, "-m", "slope")


def test_backends_come_and_go_with_their_wheels(new):
    log = new.install_wheels("slope-core", "slope-iree")
    assert "to search for versions of numpy" in log  # the line whose absence `install` checks
    assert new.ours() == wheels("core", "numpy", "loops", "iree")
    assert new.backends() == ["iree", "numpy"]
    assert new.script(TRAIN) == "iree"

    new.install_wheels("slope-halide")
    assert new.backends() == ["halide", "iree", "numpy"]
    assert new.script(TRAIN) == "halide"
    assert new.run(new.python, "-m", "slope", "--check").count(": works") == 3

    new.pip("uninstall", "--yes", "slope-halide", "iree-base-compiler")
    assert new.backends() == ["iree", "numpy"]
    assert "iree-base-compiler is not installed" in new.run(new.python, "-m", "slope")

    new.pip("uninstall", "--yes", "slope-iree")
    assert new.backends() == ["numpy"]
    assert new.script(TRAIN) == "numpy"


@pytest.mark.parametrize(("python", "backend"), [("3.11", "halide"), ("3.14", "iree")])
def test_the_command_in_the_readme(tmp_path, python, backend):
    program = shutil.which(f"python{python}")
    if not program or subprocess.run([program, "-V"], capture_output=True).returncode:
        pytest.skip(f"there is no Python {python}")
    assert "\npip install -r requirements.txt\n" in (ROOT / "README.md").read_text("utf-8")
    shutil.copy(ROOT / "requirements.txt", tmp_path)
    (tmp_path / "packages").symlink_to(ROOT / "packages")
    new = Environment(tmp_path, program)
    new.env["PYTHONWARNINGS"] = "error::RuntimeWarning"
    new.install("-r", "requirements.txt")
    assert ("iree-base-compiler" in new.origins()) == (backend == "iree")
    assert new.script(TRAIN) == backend
    report = new.run(new.python, "-m", "slope", "--check")
    assert ("Halide 21 has no wheel for Python 3.14" in report) == (backend == "iree")


def test_dims_and_mpi_work_from_their_wheels(new):
    new.install_wheels("slope-dims", "slope-mpi")
    assert new.ours() == wheels("core", "numpy", "dims", "mpi")
    source = """
import slope, slope_dims, slope_mpi
i = slope_dims.dims(1)
assert slope_mpi.all_reduce(slope.ones(3)[i].sum(i)).item() == 6
"""
    new.env["UCX_TLS"] = "self,sm"
    new.run(new.python.with_name("mpiexec"), "-n", "2", new.python, "-c", source)


def test_a_git_url_gives_a_backend_that_trains(new):
    names = "core", "numpy", "loops", "iree"
    new.install(*map(from_git, names))
    assert new.ours() == {f"slope-{name}": ROOT.as_uri() for name in names}
    assert new.script(TRAIN) == "iree"


COMPILE = """
import torch
model, x = torch.nn.Linear(4, 4), torch.ones(2, 4)
torch.testing.assert_close(torch.compile(model, backend="slope")(x), model(x))
"""


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the tests get torch on 3.11 alone")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_slope_torch_beside_torch(new, source):
    new.install("torch==2.13.0")
    names = "core", "numpy", "loops", "halide", "torch"
    if source == "wheel":
        new.install_wheels("slope-torch", "slope-halide")
        assert new.ours() == wheels(*names)
    else:
        new.install(*map(from_git, names))
    assert new.script(f"{COMPILE}print(torch.__version__)").startswith("2.13.0")
