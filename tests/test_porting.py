"""Lines that run on both PyTorch and Slope: each gives PyTorch's result, or else warns."""

import argparse
import copy
import dataclasses
import textwrap
import warnings

import numpy as np
import pytest
import torch
import torch.utils.checkpoint

import slope
from slope import nn, optim
from slope.errors import MutationError, PortingWarning

PRELUDE = """
nn, F = torch.nn, torch.nn.functional
x = torch.arange(6.0).reshape(2, 3).sin()
m = nn.Linear(3, 2)
m.load_state_dict({"weight": x.clone(), "bias": torch.ones(2)})
"""

SAME = [
    "out = x.max(1).values, x.max(1).indices, x.min(0, keepdim=True).indices",
    "out = (torch.full((2,), 0.001).half() * 65536.0).float()",
    "out = x.add_(1).mul_(x).clamp_(max=2).sub_(torch.ones(3), alpha=2), x",
    "x.masked_fill_(x > 0, 7); x.fill_diagonal_(3); out = x",
    "out = torch.zeros(2, 3).long().copy_(x[0] * 9)",
    "y = x.clone(); y.zero_(); out = x, y",
    "m.weight.data.mul_(2); m.bias.data = torch.zeros(2); out = m(x)",
    "with torch.no_grad():\n for p in m.parameters(): p.mul_(0.5)\nout = m(x)",
    "x += 1; out = x",
    "out = torch.linalg.vector_norm(x, 3, 1), torch.special.expit(x)",
    "out = torch.cosine_similarity(x, x + 1)",
    "out = x.new_zeros(2), x.new_ones((1, 2)), x.new_full((2,), 3), x.new_tensor([1])",
    "out = x.type(torch.long), x.type(torch.double), x.to(torch.half, False, True)",
    "out = torch.LongTensor([1, 2]), torch.FloatTensor([1, 2]), torch.as_tensor([1.0])",
    "out = torch.from_numpy(x.numpy()), torch.empty(2, 0), torch.empty_like(x[:0])",
    "out = x.contiguous(memory_format=torch.contiguous_format), x.round().view(torch.uint8)",
    "out = torch.tensor([torch.finfo(torch.half).eps, torch.iinfo(torch.short).min, torch.pi])",
    "out = torch.tensor([torch.is_tensor(x), torch.is_floating_point(x), x.numel() == 6])",
    "out = torch.tensor([isinstance(y, nn.Parameter) for y in (x, m.bias, m.bias + 1)])",
    "m.bias.requires_grad = False; out = torch.tensor([p.requires_grad for p in m.parameters()])",
    "s = nn.Sequential(m); out = s.get_submodule('0')(x), s.get_parameter('0.bias')",
    "h = m.register_forward_hook(lambda m, a, y: y * 2); y = m(x); h.remove(); out = y, m(x)",
    "m.register_forward_pre_hook(lambda m, a: a[0] + 1); out = m(x)",
    "out = nn.init.eye_(torch.empty(2, 3)), nn.init.dirac_(torch.empty(4, 2, 3), 2)",
    "w = nn.init.orthogonal_(torch.empty(3, 5), 2); out = (w @ w.T).round().abs()",
    "out = (nn.init.sparse_(torch.empty(10, 3), 0.3) == 0).sum(0)",
    "w = nn.utils.parametrizations.weight_norm(m); out = w(x), *w.state_dict().values()",
    "w = nn.utils.weight_norm(m); w.weight_g.data.mul_(2); out = w(x), w.weight_v",
    "out = nn.utils.rnn.pad_sequence([x[0], x[1, :2]], batch_first=True, padding_value=9)",
    "out = F.ctc_loss(x.repeat(3, 1)[:, None].log_softmax(2), torch.tensor([[1, 1]]), [6], [2])",
    "out = nn.CTCLoss()(x[:, None].log_softmax(2), torch.tensor([[2]]), [2], [1])",
    "g = F.affine_grid(x[None], (1, 1, 3, 4), False); out = F.grid_sample(x[None, None], g)",
]

# Lines, and what the warning says.
OTHER = [
    ("out = x.max(1)[1]", r"\.values and \.indices"),
    ("_, out = x.min(1)", r"\.values and \.indices"),
    ("nn.init.constant_(m.bias[1:], 5.0); out = m.bias", "view of another"),
    ("x.view(-1)[0] = 9; out = x", "view of another"),
    ("m.state_dict()['weight'][:] = 0; out = m.weight", "view of another"),
    ("out = x[0]; x.add_(1)", "would be a view"),
    ("with torch.no_grad():\n for p in m.parameters(): p *= 0.5\nout = m.weight", "new tensor"),
    ("out = x; x += 1", "new tensor"),
    ("x += x.double(); out = x", "keep float32"),
    (
        "m.requires_grad_(False); m.bias = nn.Parameter(x[:, 0] + 1)\n"
        "out = torch.tensor(m.bias.requires_grad)",
        "is frozen",
    ),
    ("out = x.to(float)", "twice as wide"),
    ("out = torch.Tensor(4)", r"slope\.empty"),
    ("out = torch.Tensor([1, 2])", "FloatTensor"),
    ("out = x.expand(4, 2, 3).permute(1, 0, 2)[0, :, [0, 1]]", "apply the int first"),
    ("out = x[torch.tensor([1, 0], dtype=torch.uint8)]", "as a mask"),
    ("out = x.half() / torch.tensor(2.0)", "0-d tensor promotes"),
    ("out = torch.as_tensor(torch.equal(x, x))", "one bool"),
    ("F.relu(x, inplace=True); out = x", "drops the result"),
]


def run(library, lines):
    names = {"torch": library}
    exec(compile(textwrap.dedent(PRELUDE) + lines, "<ported>", "exec"), names)
    out = names["out"]
    return [y.detach().numpy() for y in (out if isinstance(out, tuple) else [out])]


def agree(ours, theirs):
    return all(
        (a.shape, a.dtype) == (b.shape, b.dtype) and np.allclose(a, b, atol=1e-5)
        for a, b in zip(ours, theirs, strict=True)
    )


def in_torch(lines):
    with warnings.catch_warnings(action="ignore"):
        return run(torch, lines)


@pytest.mark.parametrize("lines", SAME)
def test_the_result_is_torchs_with_no_warning(lines):
    assert agree(run(slope, lines), in_torch(lines))


@pytest.mark.parametrize(("lines", "message"), OTHER)
def test_another_result_comes_with_a_warning(lines, message):
    with pytest.warns(PortingWarning, match=message) as caught:
        ours = run(slope, lines)
    assert not agree(ours, in_torch(lines))
    assert {warning.filename for warning in caught} == {"<ported>"}


def test_a_line_warns_once():
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(3):
            slope.ones(2, 2).max(1)[1]
    assert len(caught) == 1


@pytest.mark.parametrize(
    "line",
    [
        lambda m, opt: m(slope.ones(2)).sum().backward(),
        lambda m, opt: m.zero_grad(),
        lambda m, opt: opt.step(),
        lambda m, opt: opt.zero_grad(),
    ],
)
def test_torchs_training_loop_is_shown_slopes(line):
    model = nn.Linear(2, 2)
    with pytest.raises(Exception, match=r"model, opt = opt\(model, grads\)"):
        line(model, optim.SGD(model.parameters(), 0.1))


def test_no_grad_makes_constants(mode):
    def loss(lib, x):
        with lib.no_grad():
            target = x * 3
            with lib.enable_grad():
                followed = x.sin()
        return (x * target + followed + lib.no_grad()(lib.exp)(x) * x).sum()

    x = torch.tensor([1.0, 2.0], requires_grad=True)
    got = mode(slope.grad(lambda x: loss(slope, x)))(slope.tensor([1.0, 2.0]))
    np.testing.assert_allclose(got.numpy(), torch.autograd.grad(loss(torch, x), x)[0], 1e-6)


def test_no_grad_holds_through_transforms_that_begin_inside_it():
    def loss(x):
        with slope.no_grad():
            slope_of_cube = slope.grad(lambda y: y**3)(x)
            grown = slope.while_loop(lambda y: y < 10, lambda y: y * x, x)
            doubled = slope.jit(lambda y: 2 * y, backend="numpy")(x)
        return x * (slope_of_cube + grown + doubled)

    with slope.use_backend("numpy"):
        assert slope.grad(loss)(slope.tensor(2.0)).item() == 12 + 16 + 4


def test_in_place_methods_are_differentiated_and_raise_where_assignment_does(mode):
    gradient = mode(slope.grad(lambda x: (x * 1).mul_(x).add_(x).sum()))
    assert gradient(slope.tensor([1.0, 2.0])).tolist() == [3, 5]
    with pytest.raises(MutationError):
        slope.jit(lambda x: x.add_(1), backend="numpy")(slope.ones(2))


@pytest.mark.parametrize("apart", [False, True])
def test_a_function_with_its_own_backward_pass(apart, mode):
    def loss(lib, x):
        class Rounded(lib.autograd.Function):
            @staticmethod
            def forward(*args):
                x, step, counts = args[-3:]
                if not apart:
                    Rounded.note(args[0], args[1:], None)
                return (x / step).round() * step, x * counts

            @staticmethod
            def note(ctx, inputs, output):
                ctx.save_for_backward(inputs[0])
                ctx.step, ctx.counts = inputs[1:]

            @staticmethod
            def backward(ctx, first, second):
                (x,) = ctx.saved_tensors
                return first * x * ctx.step - second * ctx.counts, None, None

        if apart:
            Rounded.setup_context = Rounded.note
        first, second = Rounded.apply(x.sin(), 0.5, lib.arange(2))
        return lib.utils.checkpoint.checkpoint(lib.dot, first + 1, second, use_reentrant=False)

    x = torch.tensor([1.0, 2.0], requires_grad=True)
    got = mode(slope.grad(lambda x: loss(slope, x)))(slope.tensor([1.0, 2.0]))
    np.testing.assert_allclose(got.numpy(), torch.autograd.grad(loss(torch, x), x)[0], 1e-5)


def test_a_functions_backward_pass_holds_over_dims():
    class Reversed(slope.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))
        backward = staticmethod(lambda ctx, grad: -grad)

    b = pytest.importorskip("slope_dims").dims(1)
    gradient = slope.grad(lambda x: Reversed.apply(x[b]).order(b).sum())
    assert gradient(slope.ones(1, 2)).tolist() == [[-1, -1]]


@pytest.mark.parametrize("offsets", [[1, 1], [0, 2, 1], [0, 3]])
def test_offsets_of_bags_are_checked(offsets, mode):
    with pytest.raises(ValueError, match="offsets must rise from 0"):
        mode(nn.functional.embedding_bag)(slope.arange(2), slope.ones(3, 2), slope.tensor(offsets))


def test_an_optimiser_with_groups_is_restored(tmp_path):
    def made():
        model = nn.Linear(1, 1)
        model.load_state_dict({"weight": slope.ones(1, 1), "bias": slope.ones(1)})
        groups = [{"params": [model.weight]}, {"params": [model.bias], "momentum": 0.5}]
        return model, optim.SGD(groups, 0.25, momentum=0.25)

    (model, opt), (_, fresh) = made(), made()
    opt = opt(model, model)[1]
    slope.save(opt, tmp_path / "opt.safetensors")
    with pytest.raises(TypeError, match="a module or an optimiser, not a list"):
        slope.load(tmp_path / "opt.safetensors", into=[fresh])
    stepped, _ = slope.load(tmp_path / "opt.safetensors", into=fresh)(model, model)
    assert [p.item() for p in stepped.parameters()] == [1 - 0.25 * 1.25, 1 - 0.25 * 1.5]


def test_hooks_run_under_transforms(mode):
    layer, x = nn.Linear(2, 1, bias=False), slope.ones(2)
    gradient = mode(slope.grad(lambda m: m(x).sum()))
    with layer.register_forward_hook(lambda module, args, out: 3 * out):
        assert gradient(layer).weight.tolist() == [[3, 3]]
    assert gradient(layer).weight.tolist() == [[1, 1]]


class Counted(nn.Module):
    scale = 1

    def __init__(self):
        self.layer, self.n = nn.Linear(2, 2), 0

    def forward(self, x):
        self.n += 1
        return self.layer(x)


def test_an_optimiser_warns_of_a_plain_tensor_beside_parameters():
    model = Counted()
    model.schedule = slope.ones(3).cumprod(0)
    with pytest.warns(PortingWarning, match="will train schedule"):
        optim.SGD(model, 0.1)
    model.schedule = nn.Buffer(model.schedule)
    optim.SGD(model, 0.1)


def test_decay_of_an_unused_parameter_warns():
    model = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2)])
    grads = slope.grad(lambda m: m[0](slope.ones(2)).sum())(model)
    with pytest.warns(PortingWarning, match=r"does not use 1\."):
        optim.AdamW(model)(model, grads)
    optim.Adam(model)(model, grads)


def test_jit_warns_of_what_it_has_fixed(monkeypatch):
    scale, x = 2, slope.ones(2)
    closed = slope.jit(lambda x: x * scale, backend="numpy")
    of_class = slope.jit(lambda x: x * Counted.scale, backend="numpy")
    closed(x), of_class(x)
    scale = 3
    monkeypatch.setattr(Counted, "scale", 5)
    with pytest.warns(PortingWarning, match="closes over `scale`"):
        assert closed(x).tolist() == [2, 2]
    with pytest.warns(PortingWarning, match=r"closes over `Counted\.scale`"):
        assert of_class(x).tolist() == [1, 1]
    with pytest.warns(PortingWarning, match="n is a static field"):
        slope.jit(lambda m, x: m(x), backend="numpy")(Counted(), x)


def test_a_jitted_model_warns_once_training_has_left_it_behind():
    model, x = nn.Linear(2, 2), slope.ones(2)
    predict = slope.jit(model, backend="numpy")
    predict(x)
    optim.SGD(model, 0.1)(model, slope.grad(lambda m: m(x).sum())(model))
    with pytest.warns(PortingWarning, match="Pass the model as an argument"):
        predict(x)


def test_statistics_that_are_lost_with_a_copy_warn():
    def loss(model):
        copied = slope.tree_map(lambda p: p.bfloat16() if p.is_floating_point() else p, model)
        return copied(slope.randn(4, 2).bfloat16()).float().sum()

    with pytest.warns(PortingWarning, match="the update is lost"):
        slope.grad(loss)(nn.BatchNorm1d(2))


def test_gradients_that_torch_would_stop_warn():
    with pytest.warns(PortingWarning, match="detaches its data"):
        slope.grad(lambda x: slope.tensor(x).sum())(slope.ones(2))
    with pytest.warns(PortingWarning, match="Freeze them before it"):
        slope.grad(lambda m: m.requires_grad_(False)(slope.ones(2)).sum())(nn.Linear(2, 2))


@dataclasses.dataclass(frozen=True)
class Batch:
    x: slope.Tensor
    name: str = "train"


def test_dataclasses_and_mappings_pass_through_transforms(mode):
    class Outputs(dict):
        pass

    def fn(batch):
        gradient = slope.grad(lambda b: (b.x**2).sum())(batch)
        return Outputs(gradient=gradient, rows=slope.vmap(lambda b: Batch(b.x.sum()))(batch))

    out = mode(fn)(Batch(slope.tensor([[1.0, 2.0]]), "test"))
    assert (type(out), out["gradient"].name) == (Outputs, "test")
    assert (out["gradient"].x.tolist(), out["rows"].x.tolist()) == ([[2, 4]], [3])


def test_a_namespace_is_a_static_field():
    model = nn.Identity()
    model.args = argparse.Namespace(scale=2)
    run = slope.jit(lambda m, x: x * m.args.scale, backend="numpy")
    assert run(model, slope.ones(1)).item() == 2
    model.args.scale = 3
    assert run(model, slope.ones(1)).item() == 3


def pair(build):
    theirs, ours = build(torch.nn), build(nn)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def test_stacks_of_transformer_layers():
    x = np.random.default_rng(0).standard_normal((3, 2, 4), np.float32)
    ours, theirs = pair(lambda nn: nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 8), 2))

    def run(lib, model):
        mask = lib.nn.Transformer.generate_square_subsequent_mask(3)
        return model.eval()(lib.tensor(x), lib.tensor(x[:2]), mask).detach().numpy()

    np.testing.assert_allclose(run(slope, ours), run(torch, theirs), atol=1e-5)


def test_the_gradient_of_ctc_loss_for_logits(mode):
    logits = np.random.default_rng(0).standard_normal((7, 2, 5))

    def loss(lib, x):
        targets = lib.tensor([[1, 1, 3], [2, 4, 0]])
        return lib.nn.functional.ctc_loss(x.log_softmax(2), targets, [7, 5], [3, 2])

    x = torch.tensor(logits, requires_grad=True)
    got = mode(slope.grad(lambda x: loss(slope, x)))(slope.tensor(logits))
    np.testing.assert_allclose(got.numpy(), torch.autograd.grad(loss(torch, x), x)[0], atol=1e-9)


@pytest.mark.parametrize("decay", [None, 0.9])
def test_an_averaged_model(decay, mode):
    def averaged(lib, model):
        tools = lib.optim.swa_utils
        return tools.AveragedModel(model, multi_avg_fn=decay and tools.get_ema_multi_avg_fn(decay))

    ours, theirs = pair(lambda nn: nn.Linear(2, 2))
    our_mean, their_mean = averaged(slope, ours), averaged(torch, theirs)
    update = mode(lambda mean, model: mean.update_parameters(model))
    for _ in range(3):
        for model in ours, theirs:
            model.weight.data.add_(1)
        update(our_mean, ours)
        their_mean.update_parameters(theirs)
    np.testing.assert_allclose(our_mean.module.weight.numpy(), their_mean.module.weight.data, 1e-6)


def test_groups_train_only_what_they_list_at_rates_that_can_be_set():
    model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    opt = optim.SGD([{"params": model[0].parameters()}, {"params": [model[1].bias], "lr": 2}], 1)
    opt.param_groups[0]["lr"] = 0.5
    new, _ = opt(copy.deepcopy(model), slope.tree_map(slope.ones_like, model))
    moves = [(a - b).item() for a, b in zip(model.parameters(), new.parameters(), strict=True)]
    assert moves == pytest.approx([0.5, 0.5, 0, 2])


def test_accumulated_gradients_of_frozen_weights_take_no_memory(mode):
    model = nn.Sequential(nn.Linear(600, 600).freeze(), nn.Linear(600, 2))
    batches, total = slope.randn(2, 3, 600), None
    gradient = slope.grad(lambda m, x: m(x).square().mean())
    add = mode(lambda total, m, x: optim.accumulate(total, gradient(m, x), 0.5))
    for x in batches:
        total = add(total, model, x)
    whole = gradient(model, batches)
    np.testing.assert_allclose(total[1].weight.numpy(), whole[1].weight.numpy(), atol=1e-6)
    assert total[0].weight.numpy().strides == (0, 0) and not total[0].weight.any()
