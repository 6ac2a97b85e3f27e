"""`from_torch`, with the module that was converted as the oracle."""

import copy
import dataclasses
import importlib
import sys

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import slope
from slope_torch import ConversionError, from_torch


def ours(x):
    return slope.from_dlpack(x.detach())


def theirs(tree):
    return slope.tree_map(torch.from_dlpack, tree)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 8, padding_idx=0)
        self.blocks = nn.ModuleList([nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)])
        self.head = nn.Linear(8, 11)
        self.head.weight = self.embed.weight
        self.head.bias.requires_grad_(False)
        self.register_buffer("positions", torch.randn(16, 8), persistent=False)
        self.register_buffer("gain", torch.tensor(1.5))
        self.plain = torch.randn(8)

    def forward(self, tokens):
        x = self.embed(tokens) + self.positions[: tokens.shape[1]] + self.plain
        with torch.no_grad():
            size = x.abs().mean(-1, keepdim=True)
        return self.head(self.blocks[0](x / size - x.detach() / 2)) * self.gain


@pytest.fixture(scope="module")
def converted():
    torch.manual_seed(0)
    model, tokens = Model(), torch.randint(11, (3, 5))
    sizes = {"tokens": {0: Dim("batch"), 1: Dim("length", max=16)}}
    return model, from_torch(model, tokens, dynamic_shapes=sizes), tokens


def gradients(model, tokens):
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    found = torch.autograd.grad(model(tokens).square().mean(), list(trained.values()))
    return dict(zip(trained, found, strict=True))


def loss(model, tokens):
    return model(tokens).square().mean()


def test_the_state_dict_is_the_same_and_a_copy(converted):
    model, result, _ = converted
    assert list(result.state_dict()) == list(model.state_dict())
    assert_close(theirs(dict(result.state_dict())), dict(model.state_dict()))
    assert result.head.weight is result.embed.weight
    assert result.embed.weight.numpy().ctypes.data != model.embed.weight.data_ptr()


def test_gradients_stop_where_pytorchs_do(converted, backend):
    model, result, tokens = converted
    got = dict(slope.jit(slope.grad(loss))(result, ours(tokens)).named_parameters())
    assert not got.pop("head.bias").any()
    assert_close(theirs(got), gradients(model, tokens), rtol=1e-4, atol=1e-4)


def test_gradients_for_each_example(converted):
    model, result, tokens = converted
    each = slope.vmap(lambda row: slope.grad(loss)(result, row[None]))(ours(tokens))
    wanted = torch.stack([gradients(model, row[None])["embed.weight"] for row in tokens])
    assert_close(theirs(each.embed.weight), wanted, rtol=1e-4, atol=1e-4)


def test_sizes_vary_eagerly_and_with_one_compile(converted, compiles):
    model, result, _ = converted
    fn = slope.jit(lambda x: result(x), dynamic_dims={"x": {0: "batch", 1: "length"}})
    for shape in (2, 7), (1, 1), (4, 16):
        tokens = torch.randint(11, shape)
        for run in result, fn:
            assert_close(theirs(run(ours(tokens))), model(tokens), rtol=1e-4, atol=1e-4)
    assert len(compiles) == 1


def test_an_export_runs(converted, tmp_path, monkeypatch):
    model, result, tokens = converted
    slope.jit(result).export(tmp_path / "converted_model", ours(tokens))
    monkeypatch.syspath_prepend(tmp_path)
    got = importlib.import_module("converted_model").run(tokens.numpy())
    del sys.modules["converted_model"]
    assert_close(torch.tensor(got), model(tokens), rtol=1e-4, atol=1e-4)


def test_new_weights_take_effect_in_a_copy_alone(converted, tmp_path):
    model, result, tokens = converted
    other, twin = copy.deepcopy(model), copy.deepcopy(result)
    nn.init.normal_(other.blocks[0].linear1.weight)
    slope.save(
        {name: ours(x) for name, x in other.state_dict().items()}, tmp_path / "w.safetensors"
    )
    twin.load_state_dict(slope.load(tmp_path / "w.safetensors"))
    got = theirs([twin(ours(tokens)), result(ours(tokens))])
    assert_close(got, [other(tokens), model(tokens)], rtol=1e-4, atol=1e-4)


def test_running_statistics_are_updated():
    model, x = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4)), torch.randn(3, 2, 6, 6)
    result = from_torch(model, x)
    for run in result, slope.jit(result):
        assert_close(theirs(run(ours(x))), model(x))
    assert_close(theirs(dict(result.state_dict())), dict(model.state_dict()))


@dataclasses.dataclass
class Output:
    total: torch.Tensor
    parts: dict


torch.export.register_dataclass(Output)


class Nested(nn.Module):
    def forward(self, pair, *, scale, positive):
        a, b = pair
        return Output((a + b) * scale, {"positive": a[a > 0].exp() if positive else None})


def test_containers_keywords_and_sizes_that_depend_on_data():
    a, b = torch.randn(2, 6)
    result = from_torch(Nested(), (a, b), scale=2, positive=True)
    got = result((ours(b), a.numpy()), positive=True, scale=2)
    assert_close(theirs([got.total, got[1]]), [(a + b) * 2, {"positive": b[b > 0].exp()}])
    with pytest.raises(ConversionError, match="scale is 3, but the module was converted for 2"):
        result((ours(a), ours(b)), scale=3, positive=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: m(x[0]), r"tokens is int64\[5\], but"),
        (lambda m, x: m(x.float()), r"tokens is float32\[3, 5\], but"),
        (lambda m, x: m(x.repeat(1, 4)), r"has the shape \(3, 20\).*dynamic_shapes"),
        (lambda m, x: m(tokens=x), "1 positional argument"),
        (lambda m, x: copy.deepcopy(m).eval()(x), r"from_torch\(module.eval\(\)"),
    ],
)
def test_a_call_that_the_graph_does_not_hold_for_is_refused(converted, call, message):
    with pytest.raises(ConversionError, match=message):
        call(converted[1], ours(converted[2]))


class Applying(nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, x):
        return self.fn(x)


@pytest.mark.parametrize(
    ("fn", "message"),
    [(torch.special.airy_ai, "uses aten.special_airy_ai"), (lambda x: x.add_(1) * 2, "in place")],
)
def test_what_cannot_be_converted_is_named(fn, message):
    with pytest.raises(ConversionError, match=message):
        from_torch(Applying(fn), torch.ones(2))


class Tied(torch.nn.Module):
    """One weight is read by a lookup and a layer, and another also by an op that needs floats."""

    def __init__(self):
        super().__init__()
        self.table, self.head = torch.nn.Embedding(30, 40), torch.nn.Linear(40, 30, bias=False)
        self.inner, self.head.weight = torch.nn.Linear(40, 40), self.table.weight

    def forward(self, ids):
        return self.head(self.inner(self.table(ids)) * self.inner.weight.norm(dim=0))


@pytest.mark.parametrize("is_lone", [False, True])
def test_quantize(is_lone):
    torch.manual_seed(0)
    theirs, x = (
        (torch.nn.Linear(40, 9), torch.randn(5, 40)) if is_lone else (Tied(), torch.arange(7))
    )
    ours = slope.nn.quantize(from_torch(theirs, x), "int4")
    assert not [name for name, _ in ours.named_parameters() if "weight" in name]
    assert is_lone or ours.head.weight is ours.table.weight
    for name, weight in theirs.named_parameters():
        if "weight" in name:
            weight.data = torch.from_dlpack(ours.get_submodule(name).dequantize())
    wanted = theirs(x).detach()
    got = torch.from_dlpack(slope.jit(ours)(slope.from_dlpack(x)))
    torch.testing.assert_close(got, wanted, rtol=0, atol=1e-4 * wanted.abs().max())
