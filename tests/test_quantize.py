"""`nn.quantize`, against the stored format read with NumPy, and against torch for derivatives."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import slope
from slope import nn, optim
from slope.errors import DTypeError, ShapeError, StateDictError, TransformError
from slope.nn import functional as F
from slope.testing import assert_close
from slope_dims import dims

each_format = pytest.mark.parametrize("kind", ["int8", "int4"])


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def layer_of(weights, kind):
    layer = nn.Linear(*weights.shape[::-1], bias=False)
    layer.weight = slope.tensor(weights)
    return nn.quantize(layer, kind)


def read(state, name="weight"):
    """A state dict's matrix, as docs/low-precision.md describes it."""
    version, bits, rows, columns = state[f"{name}.format"].tolist()
    codes, scales = (state[f"{name}.{key}"].numpy().astype("int64") for key in ("codes", "scales"))
    row, column = np.indices((rows, columns))
    word, place = divmod(column % 32, 32 // bits)
    field = codes[row // 16, column // 32, word, row % 16] >> place % 2 * 16 + place // 2 * bits
    signed = (field + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
    assert version == 1
    return signed * (scales[row // 16, column // 32, row % 16] << 16).astype("i4").view("f4")


def rounded(x):
    peak = np.maximum(abs(x).max(-1, keepdims=True), np.float32(1e-30))
    return np.rint(x * (32767 / peak)).astype("float64") * peak / 32767


def near(got, wanted, tolerance=2e-6):
    np.testing.assert_allclose(got.numpy(), wanted, 0, tolerance * abs(wanted).max())


class Tied(nn.Module):
    def __init__(self, width=40):
        self.table, self.head = nn.Embedding(21, width), nn.Linear(width, 21)
        self.blocks = nn.Sequential(nn.Linear(width, 70), nn.Tanh(), nn.Linear(70, width))
        self.head.weight = self.table.weight

    def forward(self, ids):
        return self.head(self.blocks(self.table(ids)))


IDS = slope.tensor([[3, 20, 16], [0, 3, 15]])


@each_format
def test_sizes_and_errors_of_the_codes(kind):
    weights, bits = normal(64, 256), int(kind[3])
    state = layer_of(weights, kind).state_dict()
    stored = sum(state[key].numpy().nbytes for key in ("weight.codes", "weight.scales"))
    assert stored == weights.size // 32 * (4 * bits + 2)  # as in Q8_0 and Q4_0
    blocks = weights.reshape(-1, 32)
    extremes = np.take_along_axis(blocks, abs(blocks).argmax(1)[:, None], 1)
    scales = extremes / (-8 if bits == 4 else 127)
    theirs = np.clip(np.rint(blocks / scales), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1) * scales
    assert np.square(read(state) - weights).sum() < 1.05 * np.square(theirs - blocks).sum()


@each_format
def test_zero_blocks_outliers_and_ragged_widths(kind):
    weights = normal(19, 101)
    weights[0], weights[1, 32:64], weights[2, 5], weights[3, 100] = 0, 0, 1e30, -7e5
    weights[4] *= 1e-30
    layer = layer_of(weights, kind)
    found, padded = read(layer.state_dict()), np.pad(weights, ((0, 0), (0, 27)))
    peaks = abs(padded).reshape(19, 4, 32).max(-1).repeat(32, 1)[:, :101]
    assert (abs(found - weights) <= peaks * (0.2 if kind == "int4" else 0.01)).all()
    np.testing.assert_array_equal(layer.weight.dequantize().numpy(), found)


def test_every_backend_makes_the_same_codes(backend):
    weights = normal(40, 96)
    with slope.use_backend("numpy"):
        wanted = layer_of(weights, "int4").state_dict()
    assert_close(layer_of(weights, "int4").state_dict(), wanted, 0, 0)


@each_format
def test_values_and_gradients(mode, kind):
    layer, table = layer_of(normal(50, 77), kind), nn.quantize(nn.Embedding(21, 45), kind)
    weights, inputs = read(layer.state_dict()), [normal(77), normal(3, 77), normal(2, 15, 77)]
    inputs[2][0, 0], inputs[2][0, 1, 3] = 0, 1e6

    def fn(layer, table, inputs):
        pulled = [slope.vjp(layer, x)[1](slope.ones(*x.shape[:-1], 50))[0] for x in inputs[::2]]
        return [layer(x) for x in inputs], pulled, table(IDS), layer(inputs[1][:0])

    outs, pulled, rows, none = mode(fn)(layer, table, list(map(slope.tensor, inputs)))
    for out, x in zip(outs, inputs, strict=True):
        scale = np.maximum(abs(x).max(-1, keepdims=True), 1)
        near(out / scale, rounded(x) @ weights.T / scale)
    for gradient in pulled:
        near(gradient, np.broadcast_to(weights.sum(0), gradient.shape))
    np.testing.assert_array_equal(rows.numpy(), read(table.state_dict())[IDS.numpy()])
    assert none.shape == (0, 50)


def test_a_matrix_that_is_taken_in_pieces():
    layer, x = layer_of(weights := normal(2100, 1010), "int8"), normal(2, 1010)
    np.testing.assert_allclose(found := read(layer.state_dict()), weights, 0, 0.03)
    out, pullback = slope.vjp(layer, slope.tensor(x))
    near(out, rounded(x) @ found.T)
    near(pullback(out)[0], out.numpy() @ found)


@pytest.mark.sweep_on("iree")
def test_any_number_of_rows(backend):
    layer = layer_of(normal(40, 64), "int4")
    run = slope.jit(lambda layer, x: layer(x), dynamic_dims={"x": {0: "rows"}})
    for rows in 5, 1, 4, 27:
        near(run(layer, normal(rows, 64)), rounded(normal(rows, 64)) @ read(layer.state_dict()).T)


def test_inputs_that_are_not_finite_spoil_only_their_rows(mode):
    x = normal(6, 64)
    x[1, 3], x[4, 60] = np.nan, np.inf
    out = mode(layer_of(normal(16, 64), "int8"))(slope.tensor(x))
    assert out.isnan().all(1).tolist() == [False, True, False, False, True, False]
    assert out[[0, 2, 3, 5]].isfinite().all()


@pytest.mark.parametrize("name", [name for name in slope.backends() if name != "numpy"])
def test_no_compiler_stores_the_floats(name):
    layer = layer_of(normal(512, 256), "int4")
    step = slope.jit(slope.grad(lambda x, layer: layer(x).square().sum()), name)
    for rows in 1, 20:
        with slope.profile(show=False) as profile:
            step(slope.ones(rows, 256), layer)
        assert sum(kernel.bytes for kernel in profile.kernels) < 4 * 512 * 256


def test_transforms():
    layer, x, t = layer_of(normal(20, 33), "int4"), normal(4, 33), normal(33, 4).T
    weights = torch.tensor(read(layer.state_dict())).float()
    near(slope.jvp(layer, (slope.tensor(x),), (slope.tensor(t),))[1], t @ weights.numpy().T)
    wanted = torch.func.hessian(lambda x: (x @ weights.T).sin().sum())(torch.tensor(x[0]))
    near(slope.hessian(lambda x: layer(x).sin().sum())(slope.tensor(x[0])), wanted.numpy(), 1e-3)
    assert_close(slope.vmap(layer)(slope.tensor(x)), layer(x))
    row = dims(1)
    assert_close(layer(slope.tensor(x)[row]).order(row), layer(x))

    other = layer_of(normal(33, 20).T, "int4")
    both = slope.tree_map(lambda *xs: slope.stack(xs), layer, other)
    total = slope.grad(lambda x: slope.vmap(lambda layer: layer(x))(both).sum())
    wanted = np.tile(sum(read(each.state_dict()).sum(0) for each in (layer, other)), (4, 1))
    for run in total, slope.jit(total):
        near(run(slope.tensor(x)), wanted)


class Adapted(nn.Linear):
    def __init__(self):
        super().__init__(40, 24)
        self.lora_a, self.lora_b = nn.Linear(40, 4, bias=False), nn.Linear(4, 24, bias=False)

    def forward(self, x):
        return F.linear(x, self.weight, self.bias) + self.lora_b(self.lora_a(x))


@pytest.mark.sweep_on("iree")
def test_lora_trains_over_it(backend):
    slope.manual_seed(0)
    model = nn.quantize(nn.Sequential(Adapted(), nn.Linear(24, 8)), "int4", exclude="*.lora_*")
    codes, x = model[0].weight.codes.clone(), slope.randn(32, 40)
    target, opt = x[:, :2].repeat(1, 4), optim.Adam(model, lr=0.02)

    @slope.jit(donate_argnums=(0, 1))
    def step(model, opt):
        loss, grads = slope.value_and_grad(lambda model: F.mse_loss(model(x), target))(model)
        return *opt(model, grads), loss

    losses = []
    for _ in range(60):
        model, opt, loss = step(model, opt)
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 10 and (model[0].weight.codes == codes).all()


def test_what_is_packed():
    model = Tied()
    before = model(IDS)
    packed = nn.quantize(model, "int8")
    assert_close(model(IDS), before, 0, 0)
    near(packed(IDS), before.numpy(), 0.02)
    assert packed.head.weight is packed.table.weight and type(packed.head) is nn.Linear
    assert [name for name, _ in packed.named_parameters() if "bias" not in name] == []
    assert "QuantizedWeight(int8, shape=(21, 40), dtype=float32)" in repr(packed)

    def whole(*exclude):
        found = nn.quantize(model, slope.int8, exclude).named_parameters(remove_duplicate=False)
        return [name.removesuffix(".weight") for name, _ in found if "weight" in name]

    assert whole("head") == whole("table.weight") == ["table", "head"]
    assert whole("blocks") == ["blocks.0", "blocks.2"] and whole("*.2") == ["blocks.2"]


def test_other_ops_and_dtypes():
    model, x = nn.quantize(Tied(), "int8"), slope.tensor(normal(3, 40))
    weight, floats = model.head.weight, read(model.state_dict(), "head.weight")
    near(x @ weight.T, x.numpy() @ floats.T)
    near(slope.cat([weight, x]), np.concatenate([floats, x.numpy()]))
    near(F.linear(input=x, weight=weight), rounded(x.numpy()) @ floats.T)
    with slope.autocast():
        assert model(IDS).dtype is slope.bfloat16
    assert model.half()(IDS).dtype is slope.float16
    np.testing.assert_array_equal(read(model.state_dict(), "head.weight"), floats)


@pytest.mark.parametrize(("bad", "words"), [(np.nan, "NaN"), (-np.inf, "magnitudes of 1e")])
def test_weights_that_have_no_code(bad, words):
    model = Tied()
    model.blocks[2].weight[7, 69] = bad
    with pytest.raises(ValueError, match=f"blocks.2.weight holds {words}.*exclude"):
        nn.quantize(model, "int4")


def test_bad_arguments():
    packed = nn.quantize(Tied(), "int8")
    for error, words, call in [
        (ValueError, "no format 'int3'", lambda: nn.quantize(Tied(), "int3")),
        (ValueError, "nothing at 'block'", lambda: nn.quantize(Tied(), "int8", "block")),
        (ValueError, "int8 already", lambda: nn.quantize(packed, "int4")),
        (TypeError, "from_torch", lambda: nn.quantize(torch.nn.Linear(2, 2), "int8")),
        (DTypeError, "not empty", lambda: nn.quantize(nn.Linear(0, 2), "int8")),
        (TransformError, "outside", slope.jit(lambda: nn.quantize(packed, "int8"))),
        (ShapeError, r"\(41,\) does not fit", lambda: packed.head(slope.ones(41))),
        (IndexError, "21", lambda: packed.table(slope.tensor([21]))),
    ]:
        with pytest.raises(error, match=words):
            call()


@each_format
def test_saving(tmp_path, kind):
    model, path = nn.quantize(Tied(), kind), tmp_path / "model.safetensors"
    slope.save(model, path)
    with nn.init.skip():
        empty = nn.quantize(Tied(), kind)
    assert empty(IDS).isnan().all()
    for twin in (
        slope.load(path, into=empty),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ):
        assert twin.head.weight is twin.table.weight
        assert_close(twin(IDS), model(IDS), 0, 0)


def test_a_file_of_version_1():
    path = Path(__file__).parent / "stored" / "quantized-1.safetensors"
    layer = slope.load(path, into=nn.quantize(nn.Linear(35, 3, bias=False), "int4"))
    assert_close(
        layer.weight.dequantize(),
        slope.outer(slope.tensor([0.25, -3, 0]), slope.arange(35) % 16 - 8),
    )


def test_files_that_do_not_fit():
    model = nn.quantize(Tied(), "int4")
    state, before = model.state_dict(), model(IDS)
    newer = state | {"table.weight.format": slope.tensor([2, 4, 21, 40])}
    for into, given, words in [
        (Tied(), state, "call nn.quantize on the model first"),
        (model, Tied().state_dict(), "Load the weights first"),
        (model, nn.quantize(Tied(), "int8").state_dict(), r"\[8, 21, 40\].*\[4, 21, 40\]"),
        (model, nn.quantize(Tied(41), "int4").state_dict(), r"\[4, 21, 41\]"),
        (model, newer, "format version 2"),
    ]:
        with pytest.raises(StateDictError, match=words):
            into.load_state_dict(given)
    assert_close(model(IDS), before, 0, 0)


@pytest.mark.sweep_on("iree")
def test_an_export(backend, tmp_path):
    slope.jit(nn.quantize(Tied(), "int4")).export(tmp_path / "packed", IDS)
    command = [sys.executable, "-m", "packed"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
