import functools

import pytest

import slope


@pytest.fixture(autouse=True)
def _quick_to_compile():
    """Tests that are not about a backend use the one that compiles fastest."""
    slope.manual_seed(0)
    with slope.use_backend("numpy"):
        yield


@pytest.fixture(params=["eager", *slope.backends()])
def mode(request):
    """A function that leaves a function as it is, and then `jit` for each backend."""
    if request.param == "eager":
        return lambda fn: fn
    return functools.partial(slope.jit, backend=request.param)
