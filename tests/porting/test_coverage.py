"""How much of PyTorch works: by its own operator tests, and by what `transformers` uses."""

import re
from pathlib import Path

import name_count
import op_judge
import pytest

import slope

pytestmark = [pytest.mark.porting, pytest.mark.filterwarnings("ignore")]

PAGE = Path(__file__).parents[2] / "docs" / "porting.md"
PARTS = 10


def documented():
    """The entries in the first column of the manual's table."""
    table = PAGE.read_text("utf-8").split("| entry | in Slope |")[1].split("\n\n")[0]
    return set(re.findall(r"`([\w.]+)`", " ".join(re.findall(r"^\| (.+?) \|", table, re.M))))


def test_entries_pass_or_are_documented():
    verdicts = {name: op_judge.verdict(name, op) for name, op in op_judge.entries().items()}
    assert sum(found.outcome == "passes" for found in verdicts.values()) >= 500
    odd = {name for name, found in verdicts.items() if found.outcome in ("refuses", "differs")}
    assert {name.removeprefix("nn.functional.") for name in odd} == documented()


@pytest.mark.parametrize("part", range(PARTS))
def test_a_sample_of_each_entry_compiled(part, backend):
    chosen = {}
    for name, op in list(op_judge.entries().items())[part::PARTS]:
        if backend == "iree" and name in ("linalg.eig", "linalg.eigvals"):  # they need LAPACK
            continue
        if (sample := op_judge.traceable_sample(name, op)) is not None:
            chosen[name] = sample
    assert len(chosen) > 25
    run = slope.jit(lambda given: {name: chosen[name].ours(*args) for name, args in given.items()})
    results = run({name: sample.arguments() for name, sample in chosen.items()})
    found = {name: op_judge.difference(results[name], x.expected()) for name, x in chosen.items()}
    assert {name: why for name, why in found.items() if why} == {}


def test_most_models_use_no_missing_name():
    files = name_count.missing()
    assert len(files) == 550
    assert sum(not names for names in files.values()) >= 480


def test_the_count_finds_each_form_of_a_name():
    source = "import torch.nn.functional as F\nF.pad(x.coalesce(), torch.mm)\nimport torch"
    found = name_count.names_in(source)
    assert found == {"torch.nn.functional.pad", "torch.Tensor.coalesce", "torch.mm"}
    assert list(filter(name_count.lacks, found)) == ["torch.Tensor.coalesce"]
