"""The code in the README and the manual runs, and their links lead somewhere."""

import importlib
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", *MANUAL, *sorted(ROOT.glob("packages/*/README.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name)
def test_examples(page, tmp_path):
    code = "\n".join(blocks(page, "python"))
    if 'backend="slope"' in code:
        pytest.importorskip("slope_torch")
    (tmp_path / "page.py").write_text(code, encoding="utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "PortingWarning" not in done.stderr, done.stderr


def test_excerpts_match_the_example_backend():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("examples/slope-c/src/*/*.py"))
    excerpts = [excerpt for page in PAGES for excerpt in blocks(page, "py")]
    assert excerpts
    for excerpt in excerpts:
        assert any(textwrap.indent(excerpt, " " * n) in source for n in range(0, 16, 4)), excerpt


def test_links():
    pattern = r"\]\((?!https?:)([^)#\s]+\.\w+)[)#]"
    links = [
        page.parent / link
        for page in PAGES
        for link in re.findall(pattern, page.read_text("utf-8"))
    ]
    assert [link for link in links if not link.exists()] == []


def test_the_navigation_lists_every_page():
    listed = re.findall(r"[\w/-]+\.md$", (ROOT / "mkdocs.yml").read_text("utf-8"), re.M)
    assert sorted(ROOT / "docs" / page for page in listed) == MANUAL


@pytest.mark.parametrize("module", ["slope.backend", "slope.extend", "slope.primitives"])
def test_each_name_is_in_one_group_of_the_reference(module):
    text = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    heading_and_sentence = r"^### .+\n\n(?:.+\n)+\n"
    members = rf"::: {module}\n(?: .+\n)*? +members: \[([^]]+)\]"
    groups = re.findall(heading_and_sentence + members, text, re.M)
    assert len(groups) == text.count(f"::: {module}\n")
    listed = re.findall(r"\w+", " ".join(groups))
    assert sorted(listed) == importlib.import_module(module).__all__
