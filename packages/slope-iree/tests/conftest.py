"""Fixtures that choose between the emitter's two paths."""

import pytest

from slope.backend import Backend
from slope_iree import _backend, _emit, _rewrites


@pytest.fixture
def iree_schedules(monkeypatch):
    """Leave every equation to IREE's schedules, as on a GPU."""
    monkeypatch.setattr(_rewrites, "is_for_kernels", lambda *_: False)
    monkeypatch.setattr(_backend.IreeBackend, "supports_operands", Backend.supports_operands)
    monkeypatch.setattr(_emit, "into_kernels", lambda program, policy: program)


@pytest.fixture(params=["own kernels", "iree's schedules"])
def either_path(request):
    if request.param != "own kernels":
        request.getfixturevalue("iree_schedules")
