"""What the first release pickled still opens, and works."""

import importlib
import pickle
from pathlib import Path

import pytest

import slope
from slope import nn, optim
from slope.extend import PythonFloat
from slope.testing import assert_close


@pytest.fixture
def stored():
    return pickle.loads((Path(__file__).parent / "stored/objects-0.1.0.pickle").read_bytes())


def stored_model():
    """A model with the stored one's structure: ties, a repeat, buffers and a frozen parameter."""
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    second.weight = first.weight
    model = nn.Sequential(first, nn.BatchNorm1d(2), second, first).freeze("2.bias")
    model.extras = {"scale": [slope.ones(1)]}
    return model


def test_tensors(stored):
    assert (stored["tensor"].dtype, (stored["tensor"] + 1).tolist()) == (slope.int16, [[2, 3]])
    assert_close(stored["float"], slope.tensor(1 / 3))
    (i,) = stored["dims"].dims
    assert (i.name, stored["dims"].order(i).tolist()) == ("i", [0, 1, 2])


def test_a_float_that_passed_through_jit():
    number = pickle.loads(b"cslope._tensor.tensor\npython_float\n(F0.1\ntR.")
    assert (type(number), float(number)) == (PythonFloat, 0.1)


def test_a_model_and_its_optimiser(stored):
    model, opt = stored["model"], stored["optimiser"]
    assert type(opt) is optim.SGD
    assert model[0].weight is model[2].weight
    assert model[0] is model[3]
    model, opt = opt(model, slope.tree_map(slope.ones_like, model))
    assert_close(model[2].weight, slope.tensor([[0.5, 1.5], [2.5, 3.5]]))
    assert model[2].bias.tolist() == [1, 1]  # frozen


def test_a_structure(stored):
    leaves, structure = slope.tree_flatten(stored_model())
    assert (stored["structure"], hash(stored["structure"])) == (structure, hash(structure))
    assert repr(stored["structure"]) == repr(structure)
    rebuilt = slope.tree_unflatten(stored["structure"], leaves)
    assert (rebuilt[0] is rebuilt[3], rebuilt.extras["scale"][0] is leaves[-1]) == (True, True)
    assert slope.tree_flatten(rebuilt)[1] == structure


def test_a_module_whose_leaves_are_not_tensors(stored):
    assert slope.tree_flatten(stored["ranks"])[0] == [2, 1, 1, 1, 1, 1, 0, 1, 1]
    agree = slope.tree_map(lambda rank, x: rank == x.ndim, stored["ranks"], stored_model())
    assert slope.tree_flatten(agree)[0] == [True] * 9


def test_public_functions_and_classes(stored):
    """A pickle names the private module of each, as when a module's field is `slope.tanh`."""
    assert len(stored["public"]) > 300
    for (module, name), found in stored["public"].items():
        name = {"equal": "eq", "view": "reshape"}.get(name, name) if module == "slope" else name
        assert found is getattr(importlib.import_module(module), name), name
