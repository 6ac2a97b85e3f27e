"""Fixtures that run a test on every installed backend."""

import functools

import pytest

import slope


@pytest.fixture(params=slope.backends())
def backend(request):
    """The name of each backend in turn, which `jit` uses during the test."""
    with slope.use_backend(request.param):
        yield request.param


@pytest.fixture(params=["eager", *slope.backends()])
def mode(request):
    """A function that leaves a function as it is, and then `jit` for each backend."""
    if request.param == "eager":
        with slope.use_backend("numpy"):
            yield lambda fn: fn
    else:
        with slope.use_backend(request.param):
            yield functools.partial(slope.jit, backend=request.param)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Leave a test to the sweep on the backends that its `sweep_on` names."""
    for item in items:
        if mark := item.get_closest_marker("sweep_on"):
            params = item.callspec.params
            if params.get("backend", params.get("mode")) in mark.args:
                item.add_marker("sweep")
