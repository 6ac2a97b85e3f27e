import pytest
import torch

import slope
from slope_torch import _splitting


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    _splitting._warned.clear()


@pytest.fixture(params=slope.backends())
def backend(request):
    """Each of Slope's backends. Other tests take the one that users would get."""
    with slope.use_backend(request.param):
        yield request.param


@pytest.fixture
def compiles(monkeypatch):
    """A list that gains each Program that the default backend is given."""
    kind, programs = type(slope.backend.get_backend()), []
    emit = kind.emit

    def noting(self, program, options):
        programs.append(program)
        return emit(self, program, options)

    monkeypatch.setattr(kind, "emit", noting)
    return programs
