"""PyTorch's own operator tests give eager's results through the backend."""

import operator_judge
import pytest

pytestmark = [pytest.mark.porting, pytest.mark.filterwarnings("ignore")]

PARTS = 8
# In bfloat16, PyTorch rounds a grid's coordinates at each step.
DIFFERENT = {"nn.functional.grid_sample", "grid_sampler_2d", "grid_sampler_3d"}


@pytest.mark.parametrize("part", range(PARTS))
def test_entries(part):
    failures, passed = {}, 0
    for name, op in list(operator_judge.entries().items())[part::PARTS]:
        found = operator_judge.verdicts(op)
        known = "in torch.bfloat16" if name in DIFFERENT else None
        if wrong := [text for text in found["fails"] if not (known and known in text)]:
            failures[name] = wrong
        passed += bool(found["passes"]) and not found["falls back"]
    assert failures == {}
    assert passed >= 55
