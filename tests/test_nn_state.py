"""Buffers, frozen parameters and tied weights, through every transform."""

import copy

import numpy as np
import pytest
import torch

import slope
from slope import nn, optim
from slope.errors import MutationError, TransformError


@pytest.fixture(autouse=True)
def _on_numpy():
    with slope.use_backend("numpy"):
        yield


class Tally(nn.Module):
    """Scales its input, and adds up the results."""

    def __init__(self, *batch):
        self.scale = slope.full(batch, 2.0)
        self.register_buffer("total", slope.zeros(batch))

    def forward(self, x):
        out = (self.scale * x).sum()
        self.total = self.total + out
        return out * out


X = np.array([1.0, 2.0], np.float32)
call = lambda model, x: model(x)

WAYS = {
    "eager": call,
    "grad": slope.grad(call),
    "grad of the input": slope.grad(call, 1),
    "grad of a closure": lambda m, x: slope.grad(m)(x),
    "second grad": slope.grad(lambda m, x: slope.grad(call)(m, x).scale),
    "jvp": lambda m, x: slope.jvp(call, (m, x), (m, x)),
    "vjp": lambda m, x: slope.vjp(call, m, x)[1](1.0),
    "linearize": lambda m, x: slope.linearize(call, m, x)[1](m, x),
    "jacfwd": slope.jacfwd(call),
    "jacrev": slope.jacrev(call),
    "hessian": slope.hessian(call, 1),
    "jit": slope.jit(call),
    "jit by keyword": lambda m, x: slope.jit(call)(x=x, model=m),
    "jit of containers": lambda m, x: slope.jit(lambda d: d["m"][1](x))({"m": (Tally(), m)}),
    "jit after a static module": lambda m, x: slope.jit(lambda s, m: m(x), static_argnames="s")(
        Tally(), m
    ),
    "jit of the module": lambda m, x: slope.jit(m)(x),
    "jit of a method": lambda m, x: slope.jit(m.forward)(x),
    "jit of grad": slope.jit(slope.grad(call)),
    "grad of jit": slope.grad(slope.jit(call)),
    "jit of jit": slope.jit(slope.jit(call)),
    "grad of checkpoint": slope.grad(lambda m, x: slope.checkpoint(m)(x)),
    "jit of grad of checkpoint": slope.jit(slope.grad(slope.checkpoint(call))),
    "cond": lambda m, x: slope.cond(True, call, lambda m, x: 0.0, m, x),
    "cond's other branch": slope.jit(lambda m, x: slope.cond(x[0] < 0, lambda: 0.0, lambda: m(x))),
    "vmap of something else": lambda m, x: slope.vmap(lambda y: y + m(x))(x),
}


@pytest.mark.parametrize("way", WAYS)
def test_an_assigned_buffer_reaches_the_caller_once_per_call(way):
    model = Tally()
    before = model.total
    for expected in (6, 12):
        WAYS[way](model, X)
        assert model.total.item() == expected
    assert (before.item(), model.scale.item()) == (0, 2)


def test_a_branch_that_is_not_taken_assigns_nothing():
    first, second = Tally(), Tally()
    either = slope.jit(lambda a, b, flag: slope.cond(flag, lambda: a(X), lambda: b(2 * X)))
    for flag, totals in [(True, (6, 0)), (False, (6, 12)), (True, (12, 12))]:
        either(first, second, slope.tensor(flag))
        assert (first.total.item(), second.total.item()) == totals


def test_vmap_over_an_ensemble():
    ensemble = Tally(2)
    slope.jit(slope.vmap(slope.grad(call)))(ensemble, X)
    assert ensemble.total.tolist() == [2, 4]
    norms = slope.tree_map(lambda *xs: slope.stack(xs, -1), *(nn.BatchNorm1d(3) for _ in "ab"))
    x = slope.arange(24.0).reshape(2, 4, 3)
    slope.vmap(call, (-1, 0))(norms, x)
    np.testing.assert_allclose(norms.running_mean.numpy(), 0.1 * x.mean(1).T.numpy(), rtol=1e-6)
    assert norms.num_batches_tracked.tolist() == [1, 1]


def test_scan_over_stacked_layers_and_with_a_module_in_the_carry():
    layers = Tally(2)
    slope.grad(lambda m: slope.scan(lambda x, layer: (layer(x), None), 1.0, m)[0])(layers)
    assert layers.total.tolist() == [2, 8]
    carried, _ = slope.scan(lambda m, x: (m, m(x)), Tally(), X)
    assert carried.total.item() == 6


def with_custom_rule(model, x):
    fn = slope.custom_jvp(call)
    fn.defjvp(lambda primals, tangents: (call(*primals), tangents[1].sum()))
    return fn(model, x)


@pytest.mark.parametrize(
    ("way", "remedy"),
    [
        (lambda m, x: slope.jit(lambda x: m(x))(x), "as an argument"),
        (lambda m, x: slope.jit(slope.grad(lambda x: m(x)))(x), "as an argument"),
        (slope.jit(call, static_argnames="model"), "as an argument"),
        (lambda m, x: slope.scan(lambda c, x: (c, m(x)), 0, x), "carry"),
        (lambda m, x: slope.while_loop(lambda c: c < 9, m, 1.0), "carry"),
        (lambda m, x: slope.vmap(m)(x), "Map over the module too"),
        (slope.vmap(slope.grad(call), (None, 0)), "Map over the module too"),
        (lambda m, x: slope.jit(lambda a, b: a(x) + b(x))(m, m), "once"),
        (lambda m, x: slope.grad(lambda a: a(x) + m(x))(m), "once"),
        (with_custom_rule, "assign it outside"),
        (slope.grad(with_custom_rule), "assign it outside"),
        (slope.jit(lambda m, x: m.double()), "tree_map"),
    ],
)
def test_an_assignment_that_cannot_reach_the_caller_raises_and_changes_nothing(way, remedy):
    model = Tally()
    with pytest.raises(MutationError, match=remedy):
        way(model, X)
    assert model.total.item() == 0


def test_a_call_that_fails_leaves_the_module_as_it_was():
    model = Tally()
    with pytest.raises(IndexError):
        slope.grad(lambda x: model(x) + x[5])(X)
    with pytest.raises(IndexError):
        slope.jit(lambda m, x, i: m(x) + x[i])(model, X, slope.tensor(5))
    slope.jit(call).lower(model, X)
    assert model.total.item() == 0


def test_a_buffer_that_starts_as_none():
    class Memory(nn.Module):
        def __init__(self):
            self.register_buffer("seen", None)

        def forward(self, x):
            self.seen = x if self.seen is None else slope.cat([self.seen, x])

    model, run = Memory(), slope.jit(call)
    with pytest.raises(TransformError, match="same structure"):
        slope.cond(True, lambda: model(slope.ones(1)), lambda: None)
    run(model, X), run(model, -X)
    assert model.seen.tolist() == [1, 2, -1, -2]


def test_a_module_made_inside_a_transform_is_its_own():
    assert slope.jit(lambda x: Tally()(x))(X).item() == 36


def test_jit_of_a_module_follows_its_weights_and_mode():
    model = nn.Sequential(nn.Linear(2, 1), nn.Dropout(1.0))
    run = slope.jit(model, dynamic_dims={"input": {0: "batch"}})
    assert run(X[None]).item() == 0
    model.eval().load_state_dict({"0.weight": X[None], "0.bias": X[:1]})
    assert run(X[None]).item() == 6


def test_running_statistics_follow_torchs_through_a_donated_step(backend):
    torch.manual_seed(0)
    theirs = torch.nn.Sequential(torch.nn.Linear(3, 4, False), torch.nn.BatchNorm1d(4))
    model = nn.Sequential(nn.Linear(3, 4, False), nn.BatchNorm1d(4))
    model.load_state_dict(theirs.state_dict())
    snapshot = model.state_dict()
    opt, their_opt = (
        o.AdamW(m, 0.01) for o, m in [(optim, model), (torch.optim, theirs.parameters())]
    )

    @slope.jit(donate_argnums=(0, 1))
    def step(model, opt, x):
        return opt(model, slope.grad(lambda m: m(x).exp().mean())(model))

    for x in torch.randn(20, 8, 3):
        model, opt = step(model, opt, x.numpy())
        their_opt.zero_grad()
        theirs(x).exp().mean().backward()
        their_opt.step()
    for key, expected in theirs.state_dict().items():
        np.testing.assert_allclose(model.state_dict()[key].numpy(), expected.numpy(), atol=1e-4)
    assert snapshot["1.running_var"].tolist() == [1] * 4


def test_buffers_and_frozen_parameters_have_no_derivative_and_are_not_optimised():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 1)).eval()
    model.freeze("0", "2.bias")
    loss = lambda m: m(X[None]).sum()
    moving = ["1.weight", "1.bias", "2.weight"]
    for derivative in (slope.grad, slope.jacfwd):
        assert [k for k, g in derivative(loss)(model).state_dict().items() if g.any()] == moving
    new, opt = optim.AdamW(model, weight_decay=0.5)(model, slope.tree_map(slope.ones_like, model))
    assert [k for k, v in new.state_dict().items() if (v != model.state_dict()[k]).any()] == moving
    assert len(opt.state_dict()) == 2 + 2 * len(moving)
    assert slope.grad(loss)(model.unfreeze())[0].bias.any()


def tied(nn):
    """An embedding tied to the output layer, and a block that is used twice."""
    block = nn.Sequential(nn.Linear(3, 3, False), nn.BatchNorm1d(3), nn.Tanh())
    model = nn.Sequential(nn.Embedding(5, 3), block, block, nn.Linear(3, 5))
    model[3].weight = model[0].weight
    return model


def is_tied(model):
    return model[3].weight is model[0].weight and model[1] is model[2]


def test_tied_weights_train_as_torchs_do_and_stay_tied(mode, tmp_path):
    torch.manual_seed(0)
    model, theirs = tied(nn), tied(torch.nn)
    assert list(model.state_dict()) == list(theirs.state_dict())
    assert list(dict(model.named_parameters())) == list(dict(theirs.named_parameters()))
    model.load_state_dict(theirs.state_dict())
    opt, their_opt = optim.Adam(model, 0.01), torch.optim.Adam(theirs.parameters(), 0.01)
    x, y = torch.tensor([0, 1, 2, 4]), torch.tensor([3, 1, 0, 0])

    def step(model, opt):
        loss = lambda m: nn.functional.cross_entropy(m(x.numpy()), y.numpy())
        return opt(model, slope.grad(loss)(model))

    step = step if mode(step) is step else mode(step, donate_argnums=(0, 1))
    for _ in range(20):
        model, opt = step(model, opt)
        their_opt.zero_grad()
        torch.nn.functional.cross_entropy(theirs(x), y).backward()
        their_opt.step()
    slope.save(model, tmp_path / "tied.safetensors")
    loaded = slope.load(tmp_path / "tied.safetensors", into=tied(nn))
    assert is_tied(model)
    assert is_tied(loaded)
    for key, expected in theirs.state_dict().items():
        np.testing.assert_allclose(loaded.state_dict()[key].numpy(), expected.numpy(), atol=1e-4)


@pytest.mark.parametrize(
    "copied",
    [
        copy.deepcopy,
        lambda m: m.double(),
        lambda m: slope.tree_map(slope.neg, m),
        lambda m: slope.vmap(lambda _: m)(X),
        lambda m: slope.scan(lambda m, _: (m, None), m, length=2)[0],
        lambda m: slope.cond(True, lambda m: m, lambda m: m, m),
    ],
)
def test_copies_stay_tied(copied):
    assert is_tied(copied(tied(nn)))


def test_a_parameter_with_named_dims(tmp_path):
    dims = pytest.importorskip("slope_dims").dims

    class Weighted(nn.Module):
        def __init__(self):
            self.f = dims(1)
            self.weight = nn.Parameter(slope.ones(2)[self.f])
            self.register_buffer("last", slope.zeros(2)[self.f])

        def forward(self, x):
            self.last = self.weight * x[self.f]
            return self.last.sum(self.f)

    step = slope.jit(lambda m, opt, x: opt(m, slope.grad(call)(m, x)))
    for model in (Weighted(), Weighted()):
        new, _ = step(model, optim.SGD(model, 0.5), X)
        assert model.last.order(model.f).tolist() == [1, 2]
    assert [name for name, _ in new.named_parameters()] == ["weight"]
    slope.save(new, tmp_path / "dims.safetensors")
    loaded = slope.load(tmp_path / "dims.safetensors", into=Weighted()).double()
    assert (loaded.weight.order(loaded.f).tolist(), loaded.weight.dtype) == (
        [0.5, 0],
        slope.float64,
    )
    assert loaded.last.order(loaded.f).tolist() == [1, 2]
