"""Finding and choosing backends, with made-up distributions on a path of their own."""

import functools
import importlib.metadata
import sys
import warnings

import pytest

import slope
from slope.__main__ import main
from slope._backends import registry
from slope._base import plugins
from slope.backend import PROTOCOL_VERSION, get_backend
from slope.errors import BackendError, PlatformError

SOURCE = """
from slope.backend import Backend, Emitted

class Fake(Backend):
    name, protocol, priority = {name!r}, {protocol}, {priority}

    def supports(self, primitive):
        return True

    def emit(self, program, options):
        return Emitted(self.name, None)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Hides the real backends, and gives a function that installs a fake one."""
    only_here = functools.partial(importlib.metadata.distributions, path=[str(tmp_path)])
    monkeypatch.setattr(importlib.metadata, "distributions", only_here)
    monkeypatch.setattr(plugins, "entry_points", plugins.entry_points.__wrapped__)
    monkeypatch.setattr(registry, "_loaded", {})
    monkeypatch.setattr(registry, "_default", None)
    monkeypatch.delenv("SLOPE_BACKEND", raising=False)
    monkeypatch.syspath_prepend(tmp_path)

    def install(name, priority=0, protocol=PROTOCOL_VERSION, prelude=""):
        source = SOURCE.format(name=name, protocol=protocol, priority=priority)
        (tmp_path / f"fake_{name}.py").write_text(prelude + source)
        (info := tmp_path / f"fake_{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: fake-{name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[slope.backends]\n{name} = fake_{name}:Fake\n")
        importlib.invalidate_caches()

    yield install
    for module in tmp_path.glob("fake_*.py"):
        sys.modules.pop(module.stem, None)


def chosen(**options):
    return slope.jit(slope.sin, **options).lower(1.0).code


def test_a_backend_is_imported_on_first_use(install):
    install("b"), install("a")
    assert slope.backends() == ["a", "b"]
    assert "fake_a" not in sys.modules
    assert chosen(backend="a") == "a"
    assert "fake_a" in sys.modules
    assert "fake_b" not in sys.modules


def test_the_order_of_precedence(install, monkeypatch):
    for priority, name in enumerate("abcde"):
        install(name, priority)
    assert chosen() == "e"
    monkeypatch.setenv("SLOPE_BACKEND", "d")
    slope.set_backend(None)
    assert chosen() == "d"
    slope.set_backend("c")
    with slope.use_backend("b"):
        assert (chosen(), chosen(backend="a")) == ("b", "a")
    assert chosen() == "c"


def test_none_installed(install):
    assert slope.backends() == []
    with pytest.raises(BackendError, match=r"no backend is installed.*Install"):
        chosen()


def test_an_unknown_name(install, monkeypatch):
    install("a")
    with pytest.raises(BackendError, match=r"no backend named 'z'\. Installed: a"):
        slope.set_backend("z")
    monkeypatch.setenv("SLOPE_BACKEND", "z")
    with pytest.raises(BackendError, match="SLOPE_BACKEND: there is no backend named 'z'"):
        chosen()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"protocol": PROTOCOL_VERSION - 1}, "Install a newer fake-bad"),
        ({"protocol": PROTOCOL_VERSION + 1}, "Install a newer slope-core"),
        (
            {"prelude": "import not_installed_anywhere"},
            "not_installed_anywhere.*Reinstall fake-bad",
        ),
    ],
)
def test_a_faulty_backend_says_what_to_install_and_spares_the_others(install, fault, message):
    install("bad", priority=9, **fault)
    for choice in "bad", None:
        with pytest.raises(BackendError, match=message):
            get_backend(choice)
    install("good")
    assert chosen(backend="good") == "good"
    with pytest.warns(RuntimeWarning, match=f"{message}.*Using 'good'"):
        assert chosen() == "good"


ELSEWHERE = "from slope.errors import PlatformError; raise PlatformError('it needs an abacus')"


def test_a_backend_for_another_platform_is_passed_over_unless_it_is_named(install, monkeypatch):
    install("far", priority=9, prelude=ELSEWHERE)
    with pytest.raises(BackendError, match="it needs an abacus"):
        chosen()
    install("near")
    with warnings.catch_warnings(action="error"):
        assert chosen() == "near"
    message = r"'far' is not available on this platform: it needs an abacus\. Use another backend"
    with pytest.raises(PlatformError, match=message):
        chosen(backend="far")
    monkeypatch.setenv("SLOPE_BACKEND", "far")
    slope.set_backend(None)
    with pytest.raises(PlatformError, match=f"SLOPE_BACKEND: .*{message}"):
        chosen()


def test_the_check_fails_if_only_backends_for_other_platforms_are_installed(install, capsys):
    install("far", prelude=ELSEWHERE)
    assert main(["--check"]) == 1
    assert "far: the backend 'far' is not available" in (printed := capsys.readouterr().out)
    assert "Reinstall" not in printed
