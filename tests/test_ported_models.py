"""Models that were written for PyTorch give its outputs, and train as they do there."""

import re
import sys
import types
from pathlib import Path

import numpy as np
import ported_models
import pytest
import torch

import slope
from slope import optim

RNG = np.random.default_rng(0)
INPUTS = {
    "Diffusion": (*RNG.standard_normal((2, 3, 1, 6, 6)), np.array([3, 49, 20])),
    "ViT": (RNG.standard_normal((4, 1, 6, 8)), np.array([0, 2, 1, 2])),
    "GraphNetwork": (
        RNG.standard_normal((12, 5)),
        RNG.integers(0, 12, (2, 30)),
        np.arange(12) % 3,
        RNG.standard_normal(3),
    ),
}


@pytest.fixture
def ported(monkeypatch):
    source = Path(ported_models.__file__).read_text("utf-8")
    source = re.sub(r"^from torch", "from slope", source, flags=re.M)
    module = types.ModuleType("ported")
    monkeypatch.setitem(sys.modules, "ported", module)
    exec(source.replace("import torch\n", "import slope as torch\n"), vars(module))
    return module


def groups(model):
    return [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.ndim == 1], "lr": 0.02, "weight_decay": 0},
    ]


def step(model, opt, *inputs):
    (loss, out), grads = slope.value_and_grad(lambda m: m(*inputs), has_aux=True)(model)
    return *opt(model, grads), loss, out


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.sweep_on("iree")
def test_twenty_steps(name, ported, mode):
    torch.manual_seed(0)
    theirs, ours = getattr(ported_models, name)().double(), getattr(ported, name)().double()
    assert isinstance(ours, slope.nn.Module)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    # A bias before a norm has a gradient of rounding errors, which a small `eps` would magnify.
    their_opt = torch.optim.AdamW(groups(theirs), 0.01, eps=1e-4)
    opt, run, losses = optim.AdamW(groups(ours), 0.01, eps=1e-4), mode(step), []
    for _ in range(20):
        ours, opt, loss, out = run(ours, opt, *map(slope.tensor, INPUTS[name]))
        their_opt.zero_grad()
        their_loss, their_out = theirs(*map(torch.tensor, INPUTS[name]))
        their_loss.backward()
        their_opt.step()
        np.testing.assert_allclose(out.numpy(), their_out.numpy(force=True), atol=1e-7, strict=True)
        losses.append(loss.item())
    assert losses[-1] == pytest.approx(their_loss.item()) and losses[-1] < 0.9 * losses[0]
    for key, expected in theirs.state_dict().items():
        np.testing.assert_allclose(ours.state_dict()[key].numpy(), expected.numpy(), atol=1e-7)
