"""What lets each package be released without the others."""

import ast
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
each_package = pytest.mark.parametrize(
    "package", sorted(ROOT.glob("packages/*/")), ids=lambda path: path.name
)


def requirements(package):
    project = tomllib.loads((package / "pyproject.toml").read_text("utf-8"))["project"]
    return {canonicalize_name(r.name): r for r in map(Requirement, project["dependencies"])}


@each_package
def test_it_carries_the_licence_and_its_types(package):
    assert (package / "LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()
    assert len(list(package.glob("src/*/py.typed"))) == 1


@each_package
def test_its_ranges_on_the_others_are_bounded_and_admit_this_checkout(package):
    needed = requirements(package)
    assert ("slope-core" in needed) == (package.name != "slope-core")
    for name, requirement in needed.items():
        if name.startswith("slope-"):
            assert {part.operator for part in requirement.specifier} == {">=", "<"}
            assert requirement.specifier.contains(metadata.version(name), prereleases=True)


@each_package
def test_it_imports_no_sibling_that_it_does_not_declare_and_nothing_private(package):
    siblings = {name.replace("-", "_").removesuffix("_core") for name in requirements(package)}
    for source in package.glob("src/**/*.py"):
        own = source.relative_to(package / "src").parts[0]
        for node in ast.walk(ast.parse(source.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for name in (prefix + alias.name for alias in node.names):
                    top = name.partition(".")[0]
                    if top != own and top.startswith("slope"):
                        assert top in siblings and "._" not in name, f"{source} imports {name}"


@pytest.mark.parametrize("name", ["slope-halide", "slope-iree"])
def test_a_compiler_pins_the_minor_version_of_the_middle_end(name):
    major, minor = map(int, metadata.version("slope-loops").split(".")[:2])
    admitted = requirements(ROOT / "packages" / name)["slope-loops"].specifier
    assert f"{major}.{minor + 1}" not in admitted and f"{major}.{minor - 1}" not in admitted
