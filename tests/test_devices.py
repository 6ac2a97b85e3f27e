"""What devices mean to tensors, transforms and modules, on pretend devices that NumPy runs."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import slope
from slope import nn, optim
from slope.backend import Device
from slope.errors import DeviceError, DonatedError, DTypeError
from slope.testing import assert_close
from slope_dims import dims
from slope_numpy import NumpyBackend

ALL = frozenset(x for x in vars(slope).values() if isinstance(x, slope.DType))


class Toys(NumpyBackend):
    """Two devices, of which the second has no float64. `compiled` lists where it compiled for."""

    device_kinds = {"toy": 0}  # noqa: RUF012

    def __init__(self, where="cpu", compiled=None):
        self.where, self.compiled = where, [] if compiled is None else compiled

    def devices(self, kind):
        return [Device("first", ALL), Device("second", ALL - {slope.float64})]

    def on(self, kind, index=0):
        return Toys((kind, index), self.compiled)

    def emit(self, program, options):
        self.compiled.append(self.where)
        return super().emit(program, options)


@pytest.fixture(autouse=True)
def toys():
    with slope.use_backend(backend := Toys()):
        yield backend


def devices_in(tree):
    return {x.device for x in slope.tree_flatten(tree)[0] if isinstance(x, slope.Tensor)}


def test_names():
    names = slope.devices()
    assert names[0] == "cpu"
    assert [name for name in names if "toy" in name] == ["toy", "toy:1"]
    spellings = ["toy", "toy:0", "toy:1", "cpu", "cpu:0"]
    found = [slope.ones(2, device=name).device for name in spellings]
    assert found == ["toy", "toy", "toy:1", "cpu", "cpu"]


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("abacus", "no device 'abacus' .no installed backend"),
        ("toy:2", "no device 'toy:2' .numpy: it sees 2"),
        ("cpu:1", "no device 'cpu:1'"),
        ("Toy 1", "does not name a device"),
        (0, "does not name a device"),
    ],
)
def test_a_missing_device(device, message):
    for make in (lambda: slope.zeros(2, device=device), lambda: slope.ones(()).to(device=device)):
        with pytest.raises(DeviceError, match=f"^(zeros|to): .*{message}.*'toy:1'"):
            make()


CREATIONS = {
    "tensor": ([1, 2],),
    "full": ((2,), 1.5),
    **dict.fromkeys(["zeros", "ones", "eye", "arange", "rand", "randn", "randperm"], (3,)),
    "linspace": (0, 1, 3),
    "randint": (0, 5, (3,)),
    "from_dlpack": (np.ones(2),),
}


@pytest.mark.parametrize("name", CREATIONS)
def test_creation(name):
    def make(**device):
        slope.manual_seed(1)
        return getattr(slope, name)(*CREATIONS[name], **device)

    there, here = make(device="toy"), make()
    assert (there.device, here.device, there.tolist()) == ("toy", "cpu", here.tolist())
    with pytest.raises(DeviceError):
        there + here


def test_what_is_made_from_a_tensor_is_on_its_device():
    x = slope.tensor([3.0, 1.0], device="toy")
    made = [slope.zeros_like(x), slope.rand_like(x), slope.randint_like(x, 4), slope.tensor(x)]
    made += [x.clone(), x.detach(), copy.deepcopy(x), x.double(), slope.ones(2).to(x), x[x > 2]]
    made += [x.sum(), x.sort(), x[[1, 0]], x + np.ones(2), x * slope.tensor(2.0), x.nonzero()]
    assert devices_in([*made, slope.tensor(1.0, device="toy")]) == {"toy"}
    assert devices_in([x.cpu(), slope.ones_like(x, device="cpu"), x.to("cpu", slope.int8)]) == {
        "cpu"
    }


def test_assigning_every_element_keeps_the_device():
    def filled(x):
        return x.at[:].set(np.ones(x.shape, np.float32))

    def looped(x):
        return slope.scan(lambda _, row: (0, filled(row)), 0, x)[1]

    for fn in (filled, slope.vmap(filled), slope.jit(filled), looped):
        for device in ("cpu", "toy"):
            result = fn(slope.zeros(2, 2, device=device))
            assert (result.device, result.tolist()) == (device, [[1, 1], [1, 1]])
    with pytest.raises(DeviceError):
        filled(slope.zeros(2)) + slope.ones(2, device="toy")
    with pytest.raises(DeviceError):
        slope.zeros(2).at[:].set(slope.ones(2, device="toy"))


def test_an_argument_that_jit_returns_is_on_the_cpu():
    passed_on = slope.jit(lambda x: x)(np.ones(2, np.float32))
    with pytest.raises(DeviceError):
        passed_on + slope.ones(2, device="toy")


def test_placement_does_not_depend_on_whether_a_device_has_been_used():
    script = """
import numpy as np, slope
from slope.extend import anywhere
from test_devices import Toys

slope.set_backend(Toys())
made = [anywhere(slope.ones(2)), slope.sin(np.zeros(2, np.float32)), slope.ones(()).expand(2)]
print(*[(x + slope.ones(2, device="toy")).device for x in made])
"""
    command = [sys.executable, "-c", script]
    assert subprocess.check_output(command, cwd=Path(__file__).parent).split() == [b"toy"] * 3


def test_a_mix_is_an_error_that_names_both_sides():
    x = slope.ones(2, 2, device="toy")
    with pytest.raises(DeviceError, match=r"^add: .*on 'cpu', but .*on 'toy'.*x\.to\('toy'\)"):
        slope.ones(2, 2) * 2 + x
    with pytest.raises(DeviceError, match=r"on 'toy', but .*on 'toy:1'"):
        x @ x.to("toy:1")
    with pytest.raises(DeviceError, match=r"model\.weight is on 'cpu', but x is on 'toy'"):
        slope.jit(lambda n, model, x: model(x))(3, nn.Linear(2, 2), x)
    closed_over = slope.ones(2)
    with pytest.raises(DeviceError, match=r"jit: .*float32\[2\] tensor is on 'cpu'"):
        slope.jit(lambda x: x + closed_over)(x)


def test_a_dtype_that_the_device_lacks_is_refused():
    with pytest.raises(DTypeError, match="'toy:1' has no float64"):
        slope.ones(2, dtype=slope.float64).to("toy:1")
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2).double())
    with pytest.raises(DTypeError, match="has no float64"):
        model.to("toy:1")
    assert devices_in(model) == {"cpu"}
    assert devices_in(model.to("toy:1", slope.float32)) == {"toy:1"}


def test_jit_compiles_once_for_each_device_and_leaves_results_there(toys):
    seen = []

    @slope.jit
    def fn(x, scale, table):
        seen.append(x.device)
        made = slope.ones(2, device=x.device) + slope.arange(2) + slope.tensor([1.0, 2.0])
        return x * scale + made + table, table

    for device in ["toy", "cpu", "toy:1", "toy"]:
        results = fn(slope.ones(2, device=device), 2.0, np.ones(2, np.float32))
        assert (results[0].tolist(), devices_in(results)) == ([5.0, 7.0], {device})
    assert seen == ["toy", "cpu", "toy:1"]
    assert toys.compiled == [("toy", 0), "cpu", ("toy", 1)]


def test_jit_follows_what_it_closes_over_and_what_it_creates(toys):
    model = nn.Linear(2, 3).to("toy")
    assert slope.jit(lambda x: model(x))(np.ones((1, 2), np.float32)).device == "toy"
    assert slope.jit(lambda: slope.randn(2, device="toy:1") * 2)().device == "toy:1"
    assert toys.compiled == [("toy", 0), ("toy", 1)]


def test_an_inner_jit_is_traced_for_each_device():
    inner = slope.jit(lambda x: x + slope.ones(2, device=x.device))
    assert slope.jit(lambda x: inner(x * 2))(slope.ones(2, device="toy")).device == "toy"
    assert inner(slope.ones(2)).device == "cpu"


def test_a_jitted_function_cannot_move_a_tensor():
    with pytest.raises(DeviceError, match="runs on one device, here 'toy'"):
        slope.jit(lambda x: x.cpu())(slope.ones(2, device="toy"))
    with pytest.raises(DeviceError, match="runs on one device, here 'toy'"):
        slope.jit(lambda x: slope.ones(2, device="toy:1"))(slope.ones(2, device="toy"))
    with pytest.raises(DeviceError, match=r"on 'toy', but .* on 'cpu'"):
        slope.jit(lambda x: x.to("toy"))(slope.ones(2))


def test_a_named_backend_never_gives_way():
    with pytest.raises(DeviceError, match="on 'toy', where the numpy backend cannot run"):
        slope.jit(slope.sin, "numpy")(slope.ones(2, device="toy"))


def test_donation():
    x = slope.ones(2, device="toy")
    kept = x.cpu()
    assert slope.jit(lambda x: x + 1, donate_argnums=0)(x).device == "toy"
    with pytest.raises(DonatedError):
        x.cpu()
    assert kept.tolist() == [1.0, 1.0]


def loss(x):
    _, rows = slope.scan(lambda c, row: (c + row, c * slope.ones(3, device=x.device)), x[0], x)
    chosen = slope.cond(x.sum() > 0, slope.sin, slope.cos, rows)
    return (slope.jit(slope.tanh)(chosen) * slope.checkpoint(slope.exp)(x)).sum()


TRANSFORMS = {
    "grad": slope.grad(loss),
    "jit of grad": slope.jit(slope.grad(loss)),
    "grad of jit": slope.grad(slope.jit(loss)),
    "jvp": lambda x: slope.jvp(loss, (x,), (x,)),
    "vmap": lambda x: slope.vmap(lambda row: row + slope.ones(3, device=row.device))(x),
    "hessian": slope.hessian(loss),
    "jacrev of a linear function": slope.jacrev(lambda x: x * 2),
    "a constant gradient": slope.grad(slope.sum),
    "a zero gradient": lambda x: slope.grad(lambda a, b: b.sum())(x, x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_keep_the_device(name):
    x = slope.linspace(-1, 2, 6).reshape(2, 3)
    wanted, got = TRANSFORMS[name](x), TRANSFORMS[name](x.to("toy"))
    assert devices_in(got) == {"toy"}
    assert_close(slope.tree_map(slope.Tensor.cpu, got), wanted)


def test_an_eager_loop_makes_constants_for_its_operands():
    def body(total, row):
        return total + row * slope.tensor([1.0, 2.0], device=row.device), None

    total, _ = slope.scan(body, slope.zeros(2, device="toy"), slope.ones(3, 2, device="toy"))
    assert (total.device, total.tolist()) == ("toy", [3.0, 6.0])


def test_a_move_is_differentiable():
    def fn(x):
        return (x.to("toy") * slope.tensor([2.0, 3.0], device="toy")).sum()

    x = slope.ones(2)
    gradient, (_, tangent) = slope.grad(fn)(x), slope.jvp(fn, (x,), (x,))
    assert (gradient.device, gradient.tolist()) == ("cpu", [2.0, 3.0])
    assert (tangent.device, tangent.item()) == ("toy", 5.0)
    assert slope.vmap(fn)(slope.ones(3, 2)).device == "toy"


def test_dims():
    x, (i, j) = slope.arange(6.0).reshape(2, 3).to("toy"), dims(2)
    result = (x[i, j] * j + (i == j) + x[i, [2, 1, 0]][j]).order(i, j)
    assert (result.device, result.tolist()) == ("toy", [[3, 2, 4], [5, 9, 13]])


def test_leaving_the_device(tmp_path):
    x = slope.tensor([1.0, 2.0], device="toy")
    assert repr(x) == "tensor([1., 2.], dtype=float32, device='toy')"
    slope.save({"x": x}, tmp_path / "x.safetensors")
    for back in (slope.load(tmp_path / "x.safetensors")["x"], pickle.loads(pickle.dumps(x))):
        assert (back.device, back.tolist()) == ("cpu", [1.0, 2.0])
    assert np.from_dlpack(x).tolist() == x.numpy().tolist() == [1.0, 2.0]
    with pytest.raises(BufferError, match="on 'toy'"):
        x.__dlpack__(copy=False)


LAYERS = {
    "dropout": (lambda **at: nn.Dropout(), 1),
    "linear": (lambda **at: nn.Linear(4, 2, **at), 1),
    "conv": (lambda **at: nn.Conv1d(3, 2, 2, padding=1, padding_mode="reflect", **at), 1),
    "batch norm": (lambda **at: nn.BatchNorm1d(3, **at), 1),
    "lstm": (lambda **at: nn.LSTM(4, 2, **at), 1),
    "attention": (lambda **at: nn.MultiheadAttention(4, 2, **at), 3),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_run_eagerly_on_a_device(name):
    def run(**at):
        slope.manual_seed(0)
        layer, options = LAYERS[name][0](**at), {"is_causal": True} if name == "attention" else {}
        return layer, layer(*[slope.randn(2, 3, 4, **at)] * LAYERS[name][1], **options)

    there = run(device="toy")
    assert devices_in(there) == {"toy"}
    assert_close(slope.tree_map(slope.Tensor.cpu, there), run())


def test_a_model_and_its_optimiser_move_and_load_in_place(tmp_path):
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    opt = optim.Adam(model)
    slope.save(model, tmp_path / "model.safetensors")
    saved = opt.state_dict()
    assert (model.to("toy"), opt.to("toy")) == (model, opt)
    slope.load(tmp_path / "model.safetensors", into=model)
    opt.load_state_dict(saved)
    assert devices_in([model, opt]) == {"toy"}

    def step(model, opt, x):
        return opt(model, slope.grad(lambda m: m(x).square().sum())(model))

    for run in (step, slope.jit(step)):
        model, opt = run(model, opt, slope.randn(4, 2, device="toy"))
        assert devices_in([model, opt.state_dict()["state.0.weight.exp_avg"], opt.steps]) == {"toy"}
    assert devices_in([model.cpu(), opt.to("cpu")]) == {"cpu"}
    assert devices_in(slope.jit(step)(model, opt, slope.randn(4, 2))) == {"cpu"}
