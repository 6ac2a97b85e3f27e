"""What an export takes and returns."""

import collections
import copy
import dataclasses
import importlib
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from exporting import imported
from numpy.testing import assert_allclose, assert_array_equal

import slope
from slope import nn, optim, testing
from slope.backend import Backend
from slope.errors import BackendError, DTypeError, TransformError
from slope.extend import Elementwise, apply

RNG = np.random.default_rng(0)
X = RNG.standard_normal((4, 3), np.float32)
Pair = collections.namedtuple("Pair", "low high")
NASTY = "a\"'''\n*/ ??/ \\ %n ${name} {} import os; os._exit(3) \u00e9\u2028\ud800\0"


@pytest.fixture
def exported(tmp_path):
    """Exports a function, by default with the numpy backend, and imports the result."""

    def export(fn, *args, backend="numpy", options=None, **kwargs):
        return imported(
            slope.jit(fn, backend, **options or {}).export(tmp_path / "f", *args, **kwargs)
        )

    return export


def arrays(tree):
    return slope.tree_map(lambda x: x.numpy() if isinstance(x, slope.Tensor) else x, tree)


@pytest.fixture(scope="module", params=slope.backends())
def everything(request, tmp_path_factory):
    """One export a backend, of a function with something of every kind. It has been moved."""
    weight, table = RNG.standard_normal((3, 5), np.float32), np.arange(12, dtype=np.int16)
    w, t, halves = slope.tensor(weight), slope.tensor(table), slope.tensor(weight).half()

    def f(x, extras, rate, steps):
        y = x @ w * rate
        doubled = slope.while_loop(lambda v: v < 100, lambda v: v * 2, extras["start"])
        total = slope.scan(lambda carry, row: (carry + row, None), x[0], x)[0]
        chosen = slope.cond(extras["flag"], lambda: x + steps, lambda: x - steps)
        return {
            "y": y,
            "range": Pair(y.min(), y.max()),
            "looked up": t[extras["at"][0]],
            "control": [doubled, total, chosen],
            "noise": slope.rand(3),
            "trivial": (x, y, halves, slope.tensor(7), extras["at"][1], slope.zeros(0, 2)),
            "plain": (rate * 2, steps, None, "text", -0.0),
        }

    at = np.array([1, -1]), np.zeros((0, 2), np.uint8)
    args = X, {"at": at, "flag": np.array(True), "start": np.array(3, np.uint32)}, 0.1, 2
    root = tmp_path_factory.mktemp("everything")
    folder = slope.jit(f, request.param).export(root / "first", *args)
    package = imported(folder.rename(root / "moved, renamed \u00e9"))
    return package, args, weight


def test_every_kind_of_value(everything):
    package, (x, extras, _, _), weight = everything
    got = package.run(x, extras, 0.3, seed=5)
    y = x @ weight * np.float32(0.3)
    assert list(got) == ["y", "range", "looked up", "control", "noise", "trivial", "plain"]
    assert_allclose(got["y"], y, 1e-5, strict=True)
    assert_allclose([got["range"].low, got["range"].high], [y.min(), y.max()], 1e-5)
    assert_array_equal(got["looked up"], np.int16([1, 11]), strict=True)
    assert type(got["control"]) is list
    for a, b in zip(got["control"], [np.uint32(192), x[0] + x.sum(0), x + 2], strict=True):
        assert_allclose(a, b, 1e-5, strict=True)
    wanted = x, y, weight.astype(np.float16), np.int64(7), extras["at"][1], np.zeros((0, 2), "f")
    for a, b in zip(got["trivial"], wanted, strict=True):
        assert type(a) is np.ndarray
        assert_allclose(a, b, 1e-5, strict=True)
    assert repr(got["plain"]) == "(0.6, 2, None, 'text', -0.0)"
    assert_array_equal(package.run(x, {**extras, "flag": False}, 1, seed=0)["control"][2], x - 2)


def test_a_seed_gives_the_stream_of_manual_seed(everything):
    package, args, _ = everything
    for seed in 0, 5, -1, 2**64 - 1:
        slope.manual_seed(seed)
        assert_array_equal(package.run(*args, seed=seed)["noise"], slope.rand(3).numpy())
    for bad in {}, {"seed": 1.5}:
        with pytest.raises(TypeError, match="draws random numbers"):
            package.run(*args, **bad)


def test_an_index_out_of_range(everything):
    package, (x, extras, rate, _), _ = everything
    with pytest.raises(IndexError, match="index 12000000000 is out of range for a size of 12"):
        package.run(x, {**extras, "at": ([0, 12 * 10**9], extras["at"][1])}, rate, seed=0)
    assert package.run(x, extras, rate, seed=0)["looked up"].tolist() == [1, 11]


def test_results_are_the_callers_own(everything):
    package, args, _ = everything
    before, first = copy.deepcopy(args), package.run(*args, seed=0)
    kept = copy.deepcopy(first)
    results = [x for x in slope.tree_flatten(package.run(*args, seed=0))[0] if hasattr(x, "flat")]
    for x in results:
        x[...] = 0
    for i, x in enumerate(results):
        assert not any(np.shares_memory(x, other) for other in results[:i])
    np.testing.assert_equal([args, first, package.run(*args, seed=0)], [before, kept, kept])


def test_inputs_in_any_layout(everything):
    package, (x, *rest), _ = everything
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    spread = np.repeat(x, 2, 1)[:, ::2]
    for same in (
        np.asfortranarray(x),
        spread,
        x.astype(">f4"),
        unaligned,
        x.tolist(),
        slope.tensor(x),
    ):
        np.testing.assert_equal(package.run(same, *rest, seed=0), package.run(x, *rest, seed=0))


def test_the_manifest(everything):
    package = everything[0]
    manifest = json.loads(Path(package.__path__[0], "manifest.json").read_text())
    assert manifest == package.manifest
    assert (manifest["format"], manifest["version"], manifest["seed"]) == ("slope-export", 1, True)
    assert manifest["backend"] in slope.backends() and manifest["target"]
    assert manifest["inputs"][0] == {"name": "x", "dtype": "float32", "shape": [4, 3]}
    assert manifest["outputs"][0] == {"name": "output['y']", "dtype": "float32", "shape": [4, 5]}
    assert package.input_names[:3] == ["x", "extras['at'][0]", "extras['at'][1]"]
    assert repr(package.run).startswith("run(x: float32[4, 3], extras: {'at': (int64[2], uint8[0")


def test_threads_and_forks(backend, exported):
    weight = RNG.standard_normal((256, 256), np.float32)
    w, inputs = slope.tensor(weight), RNG.standard_normal((8, 512, 256), np.float32)
    run = exported(lambda x: (x @ w).relu().sum(1), inputs[0], backend=backend).run
    wanted = np.maximum(inputs @ weight, 0).sum(2)
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(run, [*inputs] * 4)), [*wanted] * 4, 1e-4)
    if backend == "halide":  # its pool is Slope's own
        if (child := os.fork()) == 0:
            os._exit(int(not np.allclose(run(inputs[0]), wanted[0], 1e-4)))
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("length", [40, pytest.param(601, marks=pytest.mark.sweep)])
def test_attention_and_convolution(backend, exported, length):
    weight, x = RNG.standard_normal((16, 16, 3), np.float32), RNG.random((3, 16, length + 2), "f")

    def f(x):
        q = nn.functional.conv1d(x, slope.tensor(weight)).transpose(1, 2) / 8
        return nn.functional.scaled_dot_product_attention(q, q, q)

    windows = np.lib.stride_tricks.sliding_window_view(x, 3, 2)
    q = np.einsum("bctk,ock->bto", windows, weight) / 8
    scores = np.exp(q @ q.mT / 4)
    wanted = scores / scores.sum(2, keepdims=True) @ q
    package = exported(f, x, backend=backend)
    assert_allclose(package.run(x), wanted, 1e-4, 1e-5)
    if backend == "halide":
        assert [x["name"] for x in package.manifest["weights"]] == ["constant0.packed"]


def test_reloading_after_another_export(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    package, earlier = None, []
    try:
        for n, backend in enumerate(slope.backends() * 2):
            weight = slope.tensor(X + n)
            fn = (lambda x, w=weight: x * w) if n % 2 else (lambda x, w=weight: x + w)
            slope.jit(fn, backend).export(tmp_path / "again", X)
            package = importlib.reload(package) if package else importlib.import_module("again")
            earlier.append((package.run, X * (X + n) if n % 2 else X + (X + n)))
        for run, wanted in earlier:
            assert_array_equal(run(X), wanted)
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "again"]:
            del sys.modules[name]


def test_names_stay_text(backend, exported):
    class Net(nn.Module):
        def __init__(self):
            self.parts = {NASTY: slope.ones(3), NASTY + "?": slope.ones(3) * 2}

        def forward(self, x, y):
            return {NASTY: x[0] + self.parts[NASTY]}, y[NASTY][0] * self.parts[NASTY + "?"]

    names = {"input_names": [NASTY, NASTY + "!"], "output_names": ["int", "int "]}
    package = exported(Net(), X, {NASTY: X}, backend=backend, **names)
    assert {"input_names": package.input_names, "output_names": package.output_names} == names
    got = package.run(**{NASTY: X}, y={NASTY: X})
    np.testing.assert_equal(got, ({NASTY: X[0] + 1}, X[0] * 2))


def test_functions_of_nothing_and_to_nothing(backend, exported):
    weight = slope.tensor(X)
    assert_array_equal(exported(lambda: weight, backend=backend).run(), X)
    assert exported(lambda x: None, X, backend=backend).run(X) is None


def test_dynamic_dims(backend, exported):
    def f(x, y):
        return (x * y[:, None]).mean(0), slope.cat([x, x])[1:], x[1:], 2 * x.shape[0] - 1

    options = {"dynamic_dims": {"x": {0: "lambda"}, "y": {0: "lambda"}}}
    package = exported(f, X, X[:, 0], backend=backend, options=options)
    assert package.manifest["outputs"][1]["shape"] == ["2*lambda - 1", 3]
    for rows in 1, 2, 37:
        x, y = RNG.standard_normal((rows, 3), np.float32), RNG.standard_normal(rows, np.float32)
        wanted = (x * y[:, None]).mean(0), np.concatenate([x, x])[1:], x[1:], 2 * rows - 1
        for a, b in zip(package.run(x, y), wanted, strict=True):
            assert_allclose(a, b, 1e-5, 1e-6, strict=True)
    with pytest.raises(ValueError, match=r"y must be float32\[lambda\], where lambda is 4"):
        package.run(X, X[1:, 0])
    with pytest.raises(ValueError, match="no dynamic size 0"):
        package.run(X[:0], X[:0, 0])


def test_bfloat16(backend, exported):
    weight = slope.tensor([1.5, -2.0, 3.25], slope.bfloat16)
    with pytest.raises(DTypeError, match="output is bfloat16, which NumPy lacks"):
        exported(lambda x: x.to(slope.bfloat16), X, backend=backend)
    if backend == "numpy":
        with pytest.raises(DTypeError, match="uses bfloat16"):
            exported(lambda x: x * weight, X)
    else:
        run = exported(lambda x: x * weight, X, backend=backend).run
        assert_array_equal(run(X), X * np.float32([1.5, -2.0, 3.25]))


def test_complex_numbers(exported):
    z = np.array([1 + 2j, 3 - 4j])
    narrow, wide = slope.tensor(z.astype(np.complex64)), slope.tensor(z)
    assert_array_equal(exported(lambda x: x * wide + narrow, z).run(z), z * z + z, strict=True)


def test_users_primitives(backend, exported):
    plain = Elementwise(f"export_{backend}", "f", decompose=lambda x: x + x)
    opaque = Elementwise(f"export_opaque_{backend}", "f")
    for primitive in plain, opaque:
        primitive.lowerings["numpy"] = lambda x: x + x
        primitive.lowerings["halide"] = lambda operands, shapes: pytest.fail("not exportable")
        primitive.lowerings["iree"] = lambda x, result: (
            f"stablehlo.add {x.name}, {x.name} : {result}"
        )
    chosen = opaque if backend == "iree" else plain
    assert_array_equal(exported(lambda x: apply(chosen, x), X, backend=backend).run(X), X + X)
    if backend != "iree":
        with pytest.raises(BackendError, match="Give the primitive a decomposition"):
            exported(lambda x: apply(opaque, x), X, backend=backend)


@pytest.mark.sweep
@pytest.mark.parametrize("group", sorted({*testing.GROUPS} - {"calls", "casts"}))  # no bfloat16
def test_conformance(backend, group, exported, monkeypatch):
    def through_an_export(fn, backend):
        def call(*args):
            with monkeypatch.context() as patch:
                patch.setattr(slope, "jit", jit)
                run = exported(fn, *args, backend=backend).run
            return slope.tree_map(slope.tensor, run(*arrays(args)))

        return call

    jit = slope.jit
    monkeypatch.setattr(slope, "jit", through_an_export)
    testing.check_conformance(backend, group, [slope.float32, slope.int64, slope.bool])


# The rest is the same for every backend.


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ((X.astype("d"), {"a": [1, 2]}), {}, TypeError, r"float32\[4, 3\], but is float64"),
        ((X.T, {"a": [1, 2]}), {}, ValueError, r"x must be float32\[4, 3\], but has the shape \(3"),
        ((X[0], {"a": [1, 2]}), {}, ValueError, r"has the shape \(3,\)"),
        ((None, {"a": [1, 2]}), {}, TypeError, "but is a NoneType"),
        (([[1], []], {"a": [1, 2]}), {}, ValueError, "x cannot be made an array"),
        ((X, {"a": [1.5, 2]}), {}, TypeError, r"d\['a'\] must be int8\[2\], but is float64"),
        ((X, {"a": [1, 300]}), {}, ValueError, "300 out of bounds"),
        ((X, {}), {}, TypeError, r"d lacks the key\(s\) \['a'\]"),
        ((X, {"a": [1, 2], "b": 0}), {}, TypeError, r"d has the key\(s\) \['b'\]"),
        ((X, [1, 2]), {}, TypeError, "d must be a dict"),
        ((X,), {}, TypeError, r"no value for d. The function is run\(x: "),
        ((X, {"a": [1, 2]}, (1, True)), {}, ValueError, r"n\[1\] is static.*exported as 1;"),
        ((X, {"a": [1, 2]}, (1,)), {}, TypeError, "n must be a tuple or a list of 2"),
        ((X, {"a": [1, 2]}), {"act": abs}, ValueError, "act is static.*pass None"),
        ((X, {"a": [1, 2]}), {"x": X}, TypeError, "two values for 'x'"),
        ((X, {"a": [1, 2]}), {"seed": 0}, TypeError, "unknown argument 'seed'"),
        ((X, {"a": [1, 2]}, (1, 1), None, 5), {}, TypeError, "got 5 arguments"),
    ],
)
def test_bad_calls(exported, args, kwargs, error, message):
    run = exported(
        lambda x, d, n, act: act(x) * sum(n) + d["a"][0],
        *(X, {"a": np.int8([1, 2])}, (1, 1)),
        act=slope.relu,
    ).run
    for good in (), ((1, 1), None):
        assert_array_equal(run(X, {"a": [3, 4]}, *good), np.maximum(X, 0) * 2 + 3)
    with pytest.raises(error, match=message):
        run(*args, **kwargs)


def test_a_jitted_module_stores_its_weights_once_and_by_name(exported, tmp_path):
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3), nn.Dropout(0.5)).eval()
    model[1].weight, model.unused = model[0].weight, slope.ones(9)
    package = exported(model, slope.TensorSpec((4, 3), slope.float32), output_names="logits")
    state = arrays(model.state_dict())
    wanted = (X @ state["0.weight"].T + state["0.bias"]) @ state["1.weight"].T + state["1.bias"]
    assert_allclose(package.run(X), wanted, 1e-5)
    assert (len(package.input_names), package.output_names) == (1, ["logits"])
    stored = pytest.importorskip("safetensors.numpy").load_file(tmp_path / "f/weights.safetensors")
    np.testing.assert_equal(stored, {key: state[key] for key in ("0.weight", "0.bias", "1.bias")})


def test_a_jitted_module_may_hold_dims(exported):
    class Scale(nn.Module):
        def __init__(self):
            self.feature = pytest.importorskip("slope_dims").dims(1)
            self.weight = slope.tensor([1.0, 2.0, 3.0])[self.feature]

        def forward(self, x):
            return (x[:, self.feature] * self.weight).sum(self.feature)

    assert_allclose(exported(Scale(), X).run(X), X @ [1, 2, 3], 1e-5)


def test_a_train_step_takes_and_returns_dicts(exported):
    def step(model, opt, x):
        loss, grads = slope.value_and_grad(lambda m: m(x).square().mean())(model)
        return *opt(model, grads), loss

    model = nn.Linear(3, 2)
    opt = optim.Adam(model, lr=0.1)
    state = exported(lambda: (model, opt)).run()
    assert [list(part) for part in state] == [["weight", "bias"], ["lr", "steps", "state"]]
    run = exported(step, model, opt, X, options={"donate_argnums": (0, 1)}).run
    for _ in range(3):
        (*state, got), (model, opt, wanted) = run(*state, X), step(model, opt, slope.tensor(X))
        assert_allclose(got, wanted.numpy(), 1e-5)


def test_a_module_that_assigns_its_buffers(exported):
    norm = nn.BatchNorm1d(3)
    with pytest.raises(TransformError, match=r"assigns its running_mean.*\.eval\(\)"):
        exported(norm, X)
    package = exported(lambda modules, x: modules[0](x), [norm], X)
    state = arrays(dict(norm.state_dict()))
    assert not state["running_mean"].any()
    for _ in range(2):
        package.run([state], X)
    assert_allclose(state["running_mean"], 0.19 * X.mean(0), 1e-5)
    assert state["num_batches_tracked"] == 2 and package.output_names == ["output"]


def test_registered_classes_become_lists(exported):
    @dataclasses.dataclass
    class Point:
        x: object
        y: object

    slope.register_node(Point, lambda p: ((p.x, p.y), None), lambda _, xy: Point(*xy))
    run = exported(lambda p: collections.OrderedDict({(1, 2): Point(p.y, p.x)}), Point(X, -X)).run
    np.testing.assert_equal(run([X, 2 * X]), {(1, 2): [2 * X, X]})


def test_a_static_argument_in_the_middle_may_be_left_out(exported):
    run = exported(lambda x, n, y: x * n + y, X, 2, X).run
    for got in run(X, 2, -X), run(X, -X), run(X, y=-X):
        assert_array_equal(got, X)


def test_an_argument_named_seed_or_target(exported):
    run = exported(lambda seed, target: seed + target + 0 * slope.rand(1), X, X).run
    assert_array_equal(run(X, target=X, seed=1), 2 * X)
    with pytest.raises(TransformError, match="pass it by position"):
        exported(lambda x, target: x, X, target=X)


def test_what_cannot_be_exported(exported, tmp_path):
    class Plain(Backend):
        name, protocol = "plain", 1
        supports = emit = None

    with pytest.raises(BackendError, match="the plain backend cannot export"):
        exported(slope.sin, X, backend=Plain())
    with pytest.raises(TransformError, match=r"the result\[1\] is a DType"):
        exported(lambda x: (x, x.dtype), X)
    for names in ["a"], ["a", "a"], ["a", ""], ["a", 1], 3:
        with pytest.raises(TransformError, match=r"2 different string.*each of: x, y"):
            exported(lambda x, y: x, X, X, input_names=names)
    with pytest.raises(TransformError, match="inside a transform"):
        slope.grad(lambda w: exported(lambda x: x * w, X))(1.0)
    dims = pytest.importorskip("slope_dims").dims
    with pytest.raises(Exception, match=r"a result must be plain.*\.order"):
        exported(lambda x: x[dims(1)], X)
    assert list(tmp_path.iterdir()) == []


def test_an_unknown_target(backend, exported):
    with pytest.raises(BackendError, match="no target 'riscv'"):
        exported(slope.sin, X, backend=backend, target="riscv")


@pytest.mark.parametrize("name", slope.backends())
def test_a_result_that_a_branch_may_return_too(exported, name):
    def fn(x):
        y = slope.cond(x.sum() > 0, lambda x: x * 2, lambda x: x * 3, x)
        return y, slope.cond(x[0] > 0, lambda y: y, slope.zeros_like, y)

    run = exported(fn, slope.ones(2), backend=name).run
    assert [y.tolist() for y in run(np.float32([1, 1]))] == [[2, 2], [2, 2]]
    assert [y.tolist() for y in run(np.float32([-1, -1]))] == [[-3, -3], [0, 0]]
