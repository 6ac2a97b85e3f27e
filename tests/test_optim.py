"""Optimisers, schedules and clipping against torch."""

import copy
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler as lr

import slope
from slope import nn, optim
from slope.errors import ShapeError, StateDictError, TreeError

RULES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.0, 0.5), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.5, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
]
SCHEDULES = {
    "warm-up": (optim.warmup(0.02, 6, 0.25), lambda o: lr.LinearLR(o, 0.25, total_iters=6)),
    "cosine": (optim.cosine_decay(0.02, 20, 0.001), lambda o: lr.CosineAnnealingLR(o, 20, 0.001)),
    "steps": (optim.step_decay(0.02, 7, 0.5), lambda o: lr.StepLR(o, 7, 0.5)),
    "milestones": (optim.step_decay(0.02, [3, 11]), lambda o: lr.MultiStepLR(o, [3, 11])),
    "both": (
        optim.warmup(optim.cosine_decay(0.02, 15), 5, 0.1),
        lambda o: lr.SequentialLR(
            o, [lr.LinearLR(o, 0.1, total_iters=5), lr.CosineAnnealingLR(o, 15)], [5]
        ),
    ),
}


def loss(params):
    return ((params["w"] * params["b"]).sin() + params["w"] ** 2).sum()


def start(make, dtype="float64"):
    rng = np.random.default_rng(0)
    return {
        name: make(rng.standard_normal(shape).astype(dtype))
        for name, shape in [("w", (3, 2)), ("b", (2,))]
    }


def torch_run(name, options, scheduler=None, max_norm=None, dtype="float64"):
    params = start(lambda x: torch.tensor(x, requires_grad=True), dtype)
    opt = getattr(torch.optim, name)(params.values(), 0.02, **options)
    scheduler = scheduler and scheduler(opt)
    for _ in range(20):
        opt.zero_grad()
        loss(params).backward()
        if max_norm:
            torch.nn.utils.clip_grad_norm_(params.values(), max_norm)
        opt.step()
        if scheduler:
            scheduler.step()
    return params, opt


def step(params, opt):
    return opt(params, slope.grad(loss)(params))


def assert_same(ours, theirs, tolerance=1e-10):
    for name, expected in theirs.items():
        np.testing.assert_allclose(ours[name].numpy(), expected.detach(), tolerance, tolerance)


@pytest.mark.parametrize(("name", "options"), RULES, ids=str)
def test_twenty_steps_and_the_state_after_them(name, options):
    params = start(slope.tensor)
    opt = getattr(optim, name)(params, 0.02, **options)
    for _ in range(20):
        params, opt = step(params, opt)
    expected, their_opt = torch_run(name, options)
    assert_same(params, expected)
    state = {
        f"state.{key}.{slot}": x
        for key, param in expected.items()
        for slot, x in their_opt.state[param].items()
        if slot != "step"
    }
    assert opt.state_dict().keys() == {"lr", "steps", *state}
    assert_same(opt.state_dict(), state)


def test_every_rule_and_schedule_compiles_once(backend):
    runs = [
        (params := start(slope.tensor, "float32"), getattr(optim, name)(params, 0.02, **options))
        for name, options in RULES
    ]
    runs += [
        (params := start(slope.tensor, "float32"), optim.AdamW(params, ours))
        for ours, _ in SCHEDULES.values()
    ]
    traces = []

    @slope.jit(donate_argnums=0)
    def steps(runs):
        traces.append(None)
        return [step(*run) for run in runs]

    for _ in range(20):
        runs = steps(runs)
    expected = [torch_run(*rule, dtype="float32") for rule in RULES]
    expected += [
        torch_run("AdamW", {}, theirs, dtype="float32") for _, theirs in SCHEDULES.values()
    ]
    for (ours, _), (theirs, _) in zip(runs, expected, strict=True):
        assert_same(ours, theirs, 2e-5)
    assert len(traces) == 1


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules_with_clipping(name):
    ours, theirs = SCHEDULES[name]
    params = start(slope.tensor)
    opt = optim.SGD(params, ours)
    for _ in range(20):
        params, opt = opt(params, optim.clip_grad_norm(slope.grad(loss)(params), 2.5)[0])
    assert_same(params, torch_run("SGD", {}, theirs, 2.5)[0])


def test_schedules_take_ints_and_stay_at_their_ends():
    schedule = optim.warmup(optim.cosine_decay(1.0, 4, 0.5), 2)
    assert [schedule(n).item() for n in (0, 1, 2, 4, 6, 99)] == pytest.approx(
        [0, 0.5, 1, 0.75, 0.5, 0.5]
    )


def test_setting_the_rate_does_not_trace_again():
    traces, params = [], {"w": slope.zeros(())}
    opt = optim.SGD(params, 1)
    run = slope.jit(lambda params, opt: traces.append(0) or opt(params, {"w": 1.0}), "numpy")
    for rate in (0.5, 2, 0.25):
        opt.lr = rate
        params, opt = run(params, opt)
    assert (params["w"].item(), len(traces)) == (-2.75, 1)


@pytest.mark.parametrize("order", [1, 2, 3.5, math.inf])
@pytest.mark.parametrize("limit", [0.5, 100.0])
def test_clipping(order, limit):
    holders = start(lambda x: torch.zeros(x.shape).double())
    for name, grad in start(torch.tensor).items():
        holders[name].grad = grad
    expected = torch.nn.utils.clip_grad_norm_(holders.values(), limit, order)
    clipped, norm = optim.clip_grad_norm(start(slope.tensor), limit, order)
    assert norm.item() == pytest.approx(expected.item())
    assert_same(clipped, {name: holder.grad for name, holder in holders.items()})
    assert optim.clip_grad_value([slope.tensor([-3.0, 0.25])], 0.5)[0].tolist() == [-0.5, 0.25]


def test_weight_decay_by_parameter():
    model = nn.Linear(2, 2)
    opt = optim.AdamW(model, 0.5, weight_decay=lambda name, tensor: 0.0 if name == "bias" else 1.0)
    new, _ = opt(model, slope.tree_map(slope.zeros_like, model))
    assert (new.weight.tolist(), new.bias.tolist()) == (
        (model.weight / 2).tolist(),
        model.bias.tolist(),
    )


def test_half_precision_weights_have_float32_state():
    params = [slope.ones(2, dtype=slope.float16)]
    new, opt = optim.Adam(params, 0.25)(params, [slope.full((2,), 1e-5, dtype=slope.float16)])
    assert (new[0].dtype, new[0].tolist()) == (slope.float16, pytest.approx([0.75] * 2, abs=1e-3))
    assert opt.state_dict()["state.0.exp_avg_sq"].dtype == slope.float32


def test_a_parameter_frozen_later_keeps_its_value_and_state():
    model = nn.Linear(2, 2)
    ones = lambda model: slope.tree_map(slope.ones_like, model)
    model, opt = optim.Adam(model)(model, ones(model))
    new, later = opt(model.freeze("weight"), ones(model))
    assert (new.weight == model.weight).all()
    assert (new.bias != model.bias).all()
    assert (
        later.state_dict()["state.weight.exp_avg"] == opt.state_dict()["state.weight.exp_avg"]
    ).all()


def test_a_restored_optimiser_carries_on(tmp_path):
    params = start(slope.tensor)
    opt = optim.Adam(params, 0.02)
    for number in range(20):
        params, opt = step(params, opt)
        if number == 7:
            slope.save(opt, tmp_path / "opt.safetensors")
            opt = slope.load(tmp_path / "opt.safetensors", into=optim.Adam(params, 9.0))
    assert_same(params, torch_run("Adam", {})[0])
    with pytest.raises(StateDictError, match=r"unexpected: state\.w\.exp_avg"):
        optim.SGD(params).load_state_dict(opt.state_dict())


def test_mistakes():
    model, shared = nn.Linear(2, 2), slope.ones(2)
    with pytest.raises(TreeError, match=r"0 and 1\.a are one tensor"):
        optim.Adam([shared, {"a": shared}])
    with pytest.raises(ValueError, match="lr cannot be -1"):
        optim.Adam(model, -1)
    with pytest.raises(TreeError, match="parameter weight was"):
        optim.Adam(nn.Linear(3, 2))(model, model)
    with pytest.raises(ShapeError, match="Average per-example"):
        optim.Adam(model)(model, slope.tree_map(lambda x: x[None], model))
    grown = nn.Linear(2, 2)
    grown.last_input = shared
    with pytest.raises(TreeError, match=r"last_input was added.*buffer"):
        optim.Adam(model)(grown, model)
    opt = optim.Adam(model.freeze("bias"))
    with pytest.raises(TreeError, match="unfrozen"):
        opt(model.unfreeze(), model)


COPIES = [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]


@pytest.mark.parametrize("duplicate", COPIES)
@pytest.mark.parametrize("rate", [0.01, *(pair[0] for pair in SCHEDULES.values())])
def test_a_copy_after_a_jitted_step_is_the_same_optimiser(duplicate, rate):
    traces = []

    @slope.jit(backend="numpy")
    def step(params, opt):
        traces.append(1)
        return opt(params, slope.grad(loss)(params))

    params = start(slope.tensor)
    params, opt = step(params, optim.Adam(params, rate))
    twin = duplicate(opt)
    assert repr(twin) == repr(opt)
    assert (twin.lr == rate) if callable(rate) else (float(duplicate(opt.lr)) == rate)
    assert step(params, twin)[0]["w"].tolist() == step(params, opt)[0]["w"].tolist()
    assert len(traces) == 1


def test_schedules_with_other_settings_differ():
    assert optim.cosine_decay(0.1, 5) != optim.cosine_decay(0.1, 6)
    assert optim.warmup(lambda _: 1, 5) != optim.warmup(lambda _: 2, 5)


def test_a_pickle_of_the_first_release_loads():
    model, opt = pickle.loads((Path(__file__).parent / "stored/adam-0.1.0.pickle").read_bytes())
    ones, fresh = slope.tree_map(slope.ones_like, model), optim.Adam(model, 0.5)
    assert len({slope.tree_flatten(each)[1] for each in (opt, fresh)}) == 1
    model, opt = opt(model, ones)  # the second of two steps of 0.5 from [[1, 2]] and [3]
    np.testing.assert_allclose([*model.weight.tolist()[0], model.bias.item()], [0, 1, 2], atol=1e-5)
    assert opt.steps == 2
