"""Module's methods, its containers, and state dicts."""

import functools
import math
import pickle
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
import torch

import slope
from slope import nn
from slope.errors import DTypeError, StateDictError


def network(nn, zeros):
    """The same model in either library."""
    model = nn.Module()
    model.stem = nn.Sequential(OrderedDict(conv=nn.Conv2d(1, 2, 3), norm=nn.BatchNorm2d(2)))
    model.register_buffer("mask", zeros(2), persistent=False)
    model.count = nn.Buffer(zeros(()))
    model.gain = nn.Parameter(zeros(2))
    model.blocks = nn.ModuleList([nn.Linear(2, 2) for _ in range(3)])
    model.heads = nn.ModuleDict({"b": nn.Linear(2, 1, False), "a": nn.Dropout()})
    model.prompts = nn.ParameterList([nn.Parameter(zeros(1)), nn.Parameter(zeros(3))])
    return model


def ours():
    return network(nn, slope.zeros)


@pytest.mark.parametrize(
    "method", ["named_parameters", "named_buffers", "named_modules", "named_children"]
)
def test_names_come_in_torchs_order(method):
    found, expected = (
        [name for name, _ in getattr(m, method)()] for m in (ours(), network(torch.nn, torch.zeros))
    )
    assert found == expected


def test_settings_that_are_equal_but_of_other_types_give_other_structures():
    def structure(setting):
        layer = nn.Identity()
        layer.setting = setting
        return slope.tree_flatten(layer)[1]

    settings = [1, True, 1.0, (1,), "1"]
    assert len({structure(setting) for setting in settings * 2}) == len(settings)
    rebuilt = [slope.tree_unflatten(structure(setting), []).setting for setting in settings]
    assert list(map(repr, rebuilt)) == list(map(repr, settings))


def test_state_dicts_pass_both_ways():
    model, theirs = ours(), network(torch.nn, torch.zeros)
    assert list(model.state_dict()) == list(theirs.state_dict())
    theirs.load_state_dict({key: torch.from_dlpack(x) for key, x in model.state_dict().items()})
    other = ours()
    assert other.load_state_dict(theirs.state_dict()) == ([], [])
    assert other.blocks[2].weight.tolist() == model.blocks[2].weight.tolist()


def test_a_state_dict_that_does_not_fit_lists_every_fault_and_changes_nothing():
    model, state = ours(), ours().state_dict()
    before = model.blocks[0].weight.tolist()
    state |= {"extra": state.pop("gain"), "count": slope.zeros(4), "prompts.0": [0.0]}
    with pytest.raises(StateDictError) as caught:
        model.load_state_dict(state)
    assert str(caught.value).splitlines()[1:4] == [
        "  missing: gain",
        "  unexpected: extra",
        "  mis-shaped: count is (4,), not (); prompts.0 is a list, not (1,)",
    ]
    with pytest.raises(StateDictError, match="mis-shaped"):
        model.load_state_dict(state, strict=False)
    with pytest.raises(DTypeError):
        model.load_state_dict(ours().state_dict() | {"prompts.1": np.array(["a", "b", "c"])})
    assert model.blocks[0].weight.tolist() == before
    del state["count"], state["prompts.0"]
    assert model.load_state_dict(state, strict=False) == (["gain", "count", "prompts.0"], ["extra"])
    assert model.blocks[0].weight.tolist() == state["blocks.0.weight"].tolist() != before


def test_loading_keeps_dtypes_and_earlier_snapshots():
    model = nn.Linear(1, 1, False)
    snapshot, state = model.state_dict(), {"weight": slope.full((1, 1), 7, dtype=slope.bfloat16)}
    model.load_state_dict(state)
    assert (model.weight.dtype, model.weight.item()) == (slope.float32, 7)
    assert snapshot["weight"].item() != 7
    model.load_state_dict(state, assign=True)
    assert model.weight.dtype == slope.bfloat16


def test_tied_weights_need_one_key_and_must_agree():
    model = nn.Sequential(nn.Linear(1, 1, False), nn.Linear(1, 1, False))
    model[1].weight = model[0].weight
    model.load_state_dict({"1.weight": slope.full((1, 1), 2.0)})
    assert model[0].weight.item() == 2
    model[0].load_state_dict({"weight": slope.full((1, 1), 3.0)})
    with pytest.raises(StateDictError, match="tied in the module but differ"):
        model.load_state_dict({"0.weight": slope.ones(1, 1), "1.weight": slope.zeros(1, 1)})
    assert model[1].weight.item() == 3


def test_train_and_eval_reach_every_submodule_and_restore_the_structure():
    model = ours()
    model.plain = {"deep": [namedtuple("Pair", "layer size")(nn.Dropout(), 3)]}
    structure = slope.tree_flatten(model)[1]
    assert {module.training for module in model.eval().modules()} == {False}
    assert not model.plain["deep"][0].layer.training
    assert slope.tree_flatten(model)[1] != structure
    assert slope.tree_flatten(model.train().freeze().unfreeze())[1] == structure


def test_apply_with_initialisers():
    model = ours().apply(lambda m: isinstance(m, nn.Linear) and nn.init.constant_(m.weight, 3))
    assert model.heads["b"].weight.tolist() == [[3, 3]]


def test_skipped_initial_weights_are_nan_and_draw_nothing():
    before = slope.get_rng_state()
    with nn.init.skip():
        layer = nn.Linear(100_000, 100_000)
    assert math.isnan(layer.weight[5, 7].item())
    assert slope.get_rng_state() == before


def test_to_converts_floats_only():
    norm = nn.BatchNorm1d(2).half().to("cpu")
    assert [str(x.dtype) for x in norm.state_dict().values()] == ["float16"] * 4 + ["int64"]
    with pytest.raises(DTypeError, match="floating-point"):
        norm.to(slope.int32)


def test_ways_to_freeze():
    model = nn.Module()
    model.table = nn.Embedding.from_pretrained(slope.ones(2, 1))
    model.fixed, model.free = nn.Parameter([1.0], requires_grad=False), nn.Parameter([1.0])
    model.pair = [slope.ones(1), slope.ones(1)]
    loss = lambda m: sum(p.sum() for p in m.parameters())
    moving = lambda: [name for name, g in slope.grad(loss)(model).named_parameters() if g.any()]
    assert moving() == ["free", "pair.0", "pair.1"]
    model.freeze("pair").table.requires_grad_()
    assert moving() == ["free", "table.weight"]
    with pytest.raises(ValueError, match="no parameter at 'tab'"):
        model.freeze("tab")
    with pytest.raises(ValueError, match="as a whole"):
        model.unfreeze("pair.0")


def test_repr():
    assert (
        repr(nn.Sequential(nn.ReLU(), slope.tanh)) == "Sequential(\n  (0): ReLU()\n  (1): tanh\n)"
    )
    assert repr(ours()) == (
        "Module(\n"
        "  (stem): Sequential(\n"
        "    (conv): Conv2d(1, 2, kernel_size=(3, 3), stride=(1, 1))\n"
        "    (norm): BatchNorm2d(num_features=2, eps=1e-05, momentum=0.1, affine=True, "
        "track_running_stats=True)\n"
        "  )\n"
        "  (blocks): ModuleList(\n"
        "    (0-2): 3 x Linear(in_features=2, out_features=2)\n"
        "  )\n"
        "  (heads): ModuleDict(\n"
        "    (b): Linear(in_features=2, out_features=1, bias=None)\n"
        "    (a): Dropout(p=0.5)\n"
        "  )\n"
        "  (prompts): ParameterList(\n"
        "    (0): float32[1]\n"
        "    (1): float32[3]\n"
        "  )\n"
        ")"
    )


@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
def test_lists_change_as_torchs_do(kind):
    def edited(nn):
        items = getattr(nn, kind)()
        items.extend([nn.Linear(n, 1) for n in (1, 2, 3)])
        items.append(nn.Linear(4, 1))
        items.insert(1, nn.Linear(5, 1))
        items[-1] = nn.Linear(6, 1)
        del items[0]
        items.pop(1)
        return [
            (key, tuple(x.shape)) for m in (items, items[1:]) for key, x in m.state_dict().items()
        ]

    assert edited(nn) == edited(torch.nn)


def test_module_dict():
    heads = ours().heads.eval()
    heads["c"] = heads.pop("b")
    assert (list(heads), len(heads), "a" in heads, heads.c is heads["c"]) == (
        ["a", "c"],
        2,
        True,
        True,
    )
    with pytest.raises(KeyError, match="cannot be a key"):
        heads["forward"] = nn.ReLU()


class Mixed(nn.Module):
    """Has settings beside tensors in one container, and calls a method through a field."""

    def __init__(self):
        self.parts = [slope.tensor(3.0), "times", 2]
        self.compute = self.product

    def product(self):
        return self.parts[0] * self.parts[2]


def test_settings_in_containers_are_static_and_stored_methods_follow_copies():
    grads = slope.grad(lambda m: m.compute())(Mixed())
    assert (grads.parts[0].item(), grads.parts[1:]) == (2, ["times", 2])
    assert list(Mixed().eval().state_dict()) == ["parts.0"]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda owner, layer: lambda x: owner.layer(x),
        lambda owner, layer: slope.checkpoint(layer),
        lambda owner, layer: slope.jit(slope.vmap(layer.forward)),
        lambda owner, layer: functools.partial(layer),
    ],
)
def test_a_function_may_not_hide_a_module(wrap):
    model = nn.Sequential(slope.jit(nn.ReLU()), lambda x: x)
    with pytest.raises(TypeError, match="holds a module"):
        model.hidden = wrap(model, nn.Linear(1, 1))


def test_old_batch_norm_state_and_torchs_bfloat16_load():
    state, model = torch.nn.BatchNorm1d(2).bfloat16().state_dict(), nn.BatchNorm1d(2)
    del state["num_batches_tracked"]
    state["bias"] += 3
    assert model.load_state_dict(state) == ([], [])
    assert model.bias.tolist() == [3, 3]


def test_tree_map_may_put_anything_in_a_tensors_place():
    model = ours()
    ranks = slope.tree_map(lambda x: x.ndim, model)
    assert slope.tree_flatten(ranks)[0] == [x.ndim for x in slope.tree_flatten(model)[0]]
    assert slope.tree_map(lambda x, rank: x + rank, model, ranks).gain.tolist() == [1, 1]
    specs = slope.tree_map(lambda x: slope.TensorSpec(x.shape, x.dtype), model)
    assert len(slope.jit(lambda m: m.gain * 2).lower(specs).program.equations) == 1


def test_an_unhashable_field_is_named():
    model = ours()
    model.stem.norm.log = bytearray()
    with pytest.raises(TypeError, match=r"BatchNorm2d\.log is a static field"):
        slope.tree_flatten(model)


def test_pickling():
    model = ours().eval().freeze("stem")
    copy = pickle.loads(pickle.dumps(model))
    assert slope.tree_flatten(copy)[1] == slope.tree_flatten(model)[1]
    assert copy.blocks[0].weight.tolist() == model.blocks[0].weight.tolist()
