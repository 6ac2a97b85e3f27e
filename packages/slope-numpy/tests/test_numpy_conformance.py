"""The conformance kit, on generated source and on core's decompositions."""

import pytest

from slope import primitives as p
from slope import testing
from slope.backend import halves_in_float32, sums_in_stages, without_empty_arrays
from slope_numpy import NumpyBackend


class Decomposing(NumpyBackend):
    """Supports as little as a backend may, so that every decomposition and rewrite runs."""

    def supports(self, primitive):
        return (
            primitive.decompose is None and primitive is not p.check and super().supports(primitive)
        )

    def rewrite(self, primitive, args, params):
        for rule in (without_empty_arrays, halves_in_float32, sums_in_stages):
            if (result := rule(primitive, args, params)) is not None:
                return result
        return None


BACKENDS = pytest.mark.parametrize("backend", ["numpy", Decomposing()], ids=["whole", "decomposed"])


@BACKENDS
@pytest.mark.parametrize("group", testing.GROUPS)
def test_conformance(backend, group):
    testing.check_conformance(backend, group)


@BACKENDS
def test_random_programs(backend):
    testing.check_random_programs(backend, range(60), largest=5000)


@pytest.mark.sweep
@pytest.mark.parametrize("start", range(0, 1000, 100))
def test_a_thousand_random_programs(start):
    testing.check_random_programs("numpy", range(start, start + 100))
