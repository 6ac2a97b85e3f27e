"""The random programs as exports, whose entry points and dynamic GPU code `jit` never runs."""

import pytest
from exporting import imported

import slope
from slope.backend import get_backend
from slope.errors import DTypeError
from slope.testing._programs import checking
from slope.testing._programs.control import REFUSALS
from slope.testing._programs.functions import sample_of
from slope.testing._programs.recipes import recipe_of

GPUS = [("iree", kind) for kind in ("cuda", "vulkan") if kind in slope.devices()]


def differences(recipe, backend, target, folder):
    sample = sample_of(recipe, checking._prefix(recipe))
    fn, _ = checking._compiled([recipe], [sample], get_backend(backend))
    try:
        run = imported(fn.export(folder, *sample.arguments(0, sample.sizes), target=target)).run
    except DTypeError as error:
        assert "bfloat16, which NumPy lacks" in str(error)
        return
    smaller = {name: max(n * 5 // 7, min(n, 2)) for name, n in sample.sizes.items()}
    for sizes in [sample.sizes, smaller][: 1 + (recipe.is_dynamic and recipe.declares)]:
        with checking._op_by_op():
            wanted = checking._outcome(sample.fn, *sample.arguments(recipe.seed, sizes))
        try:
            got = run(*(x.numpy() for x in sample.arguments(recipe.seed, sizes)))[0]
        except (*REFUSALS, ValueError) as error:
            beyond = sizes is smaller and "this export holds only where" in str(error)
            assert beyond or isinstance(wanted, Exception), error
        else:
            results = list(map(slope.tensor, got))
            yield from checking._differences(recipe, sample, sizes, results, wanted)


@pytest.mark.sweep
@pytest.mark.parametrize(("backend", "target"), [*((x, None) for x in slope.backends()), *GPUS])
@pytest.mark.parametrize("first", range(0, 72, 12))
def test_against_eager_ops(backend, target, first, tmp_path):
    for seed in range(first, first + 12):
        recipe = recipe_of(seed, 400)
        if recipe.is_dynamic or target is None:
            assert not list(differences(recipe, backend, target, tmp_path / str(seed))), seed
