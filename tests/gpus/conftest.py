"""Tiny train steps, and the devices of this machine."""

import os

import pytest

import slope
from slope import nn, optim, testing

# Kinds of device whose absence is a failure rather than a skip.
REQUIRED = os.environ.get("SLOPE_TEST_DEVICES", "").split(",")


@pytest.fixture
def absent():
    """Call it with a kind of device that the test needs and this machine lacks."""

    def give_up(kind):
        (pytest.fail if kind in REQUIRED else pytest.skip)(f"there is no {kind} device")

    return give_up


class Transformer(nn.Module):
    def __init__(self):
        self.embed, self.norm = nn.Embedding(11, 8), nn.LayerNorm(8)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
        self.head = nn.Linear(8, 11)

    def forward(self, tokens):
        x = self.embed(tokens)
        h = self.norm(x)
        x = x + self.attention(h, h, h, is_causal=True, need_weights=False)[0]
        return self.head(x + self.mlp(x)).flatten(0, 1)


def mlp():
    model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Dropout(0.25), nn.Linear(8, 3))
    opt = optim.AdamW(model, optim.cosine_decay(1e-2, 10))
    return model, opt, slope.randn(4, 6), slope.randint(3, (4,))


def cnn():
    features = nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*features, nn.Flatten(), nn.Linear(36, 3))
    return model, optim.SGD(model, 0.1, 0.9), slope.randn(4, 2, 6, 6), slope.randint(3, (4,))


def transformer():
    model = Transformer()
    return model, optim.SGD(model, 0.1), slope.randint(11, (2, 5)), slope.randint(11, (10,))


def step(model, opt, x, y):
    loss, grads = slope.value_and_grad(lambda m: nn.functional.cross_entropy(m(x), y))(model)
    return *opt(model, grads), loss


class Training:
    def __init__(self, make):
        self._make = make

    def _arguments(self, device):
        slope.manual_seed(0)
        return [part.to(device) for part in self._make()]

    def code(self, backend):
        return slope.jit(step, backend, donate_argnums=(0, 1)).lower(*self._arguments("cpu")).code

    def _trained(self, run, device):
        (model, opt, x, y), losses = self._arguments(device), []
        for _ in range(3):
            model, opt, loss = run(model, opt, x, y)
            losses.append(loss)
        return {**model.state_dict(), "losses": slope.stack(losses)}

    def check(self, backend, device):
        """Three compiled steps give what eager ones do on the CPU."""
        got = self._trained(slope.jit(step, backend, donate_argnums=(0, 1)), device)
        assert {x.device for x in got.values()} == {device}
        got = {name: x.cpu() for name, x in got.items()}
        testing.assert_close(got, self._trained(step, "cpu"), rtol=1e-4, atol=1e-5)


@pytest.fixture(params=[mlp, cnn, transformer])
def training(request):
    return Training(request.param)
