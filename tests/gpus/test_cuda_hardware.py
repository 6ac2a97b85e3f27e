"""What only one of NVIDIA's GPUs can show: how it rounds, and what happens at its real sizes."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from exporting import command, imported

import slope
from slope import nn, testing
from slope.nn import functional as F


@pytest.fixture(autouse=True)
def _hardware(absent):
    if "cuda" not in slope.devices():
        absent("cuda")


@pytest.fixture(params=["iree", "halide"])
def name(request):
    return request.param


def on_cuda(*arrays):
    return [slope.tensor(x, device="cuda") for x in arrays]


def test_train_steps_run(training, name):
    training.check(name, "cuda")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arithmetic_is_rounded_correctly_and_keeps_subnormals(name, dtype):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    x, y, z = random.uniform(0.5, 2, (3, 4096)).astype(dtype)
    x[::2] *= info.smallest_normal / 8
    z[::4] *= info.smallest_normal / 8

    def results(x, y, z, sqrt):
        return x + z, x * y, x / y, 1 / y, x / 3, sqrt(x), 1 / sqrt(y), x * y + z, z - x * y

    got = slope.jit(lambda *args: results(*args, slope.sqrt), name)(*on_cuda(x, y, z))
    wanted = results(x, y, z, np.sqrt)
    assert [int((a.numpy() != b).sum()) for a, b in zip(got, wanted, strict=True)] == [0] * 9


def rows(x):
    return x.softmax(1), F.layer_norm(x, x.shape[1:]), x.cumsum(1), x.argmax(1), x.sum(0), x.var()


def attention(q, k):
    return slope.grad(lambda q: F.scaled_dot_product_attention(q, k, k, is_causal=True).var())(q)


def convolution(x, w):
    return slope.grad(lambda w: F.conv2d(x, w, stride=2, padding=1).tanh().mean())(w) * 1000


def lookup(table, at):
    return slope.grad(lambda table: table[(at.abs() * 99).long() % 500].square().sum())(table)


LARGE = [
    (rows, (1031, 2053)),
    (lambda x, y: (x @ y).relu(), (517, 1031), (1031, 771)),
    (attention, (4, 6, 197, 64), (4, 6, 197, 64)),
    (convolution, (16, 24, 37, 37), (40, 24, 3, 3)),
    (lookup, (500, 96), (20_000,)),
    (lambda x: (x.sort(1)[0], x.topk(5)[1]), (67, 1000)),
]


@pytest.mark.parametrize("case", LARGE, ids=lambda case: case[0].__name__)
def test_thousands_of_threads_give_the_same_right_answer_every_time(name, case):
    (fn, *shapes), random = case, np.random.default_rng(0)
    arrays = [random.normal(size=shape).astype(np.float32) for shape in shapes]
    compiled, args = slope.jit(fn, name), on_cuda(*arrays)
    first, *others = (slope.tree_map(np.asarray, compiled(*args)) for _ in range(5))
    testing.assert_close(first, fn(*map(slope.tensor, arrays)), rtol=1e-3, atol=1e-3)
    for other in others:
        testing.assert_close(other, first, rtol=0, atol=0)


def test_positions_beyond_32_bits():
    x = (np.arange(66_000) % 101).astype(np.uint8)
    wide = slope.jit(lambda x: x[:, None] + x, "iree")(*on_cuda(x))
    last, total = slope.jit(lambda y: (y[-1, -3:], y[:, -1].long().sum()), "iree")(wide)
    assert last.tolist() == (x[-1] + x[-3:]).tolist()
    assert total.item() == (x + x[-1]).sum()


def test_the_device_serves_again_after_too_little_memory():
    outer = slope.jit(lambda x: x[:, None] * x, "iree")
    with pytest.raises(MemoryError, match="not enough memory on 'cuda'"):
        outer(slope.ones(2**20, device="cuda"))
    assert outer(slope.ones(2, device="cuda")).tolist() == [[1, 1], [1, 1]]


def test_both_backends_and_pytorch_share_tensors_and_threads():
    torch = pytest.importorskip("torch")
    theirs = "cuda" if torch.cuda.is_available() else "cpu"
    doubling, adding = slope.jit(lambda x: x * 2, "iree"), slope.jit(lambda x: x + 1, "halide")

    def work(n):
        x, y = slope.full((1000,), n, device="cuda"), torch.full((1000,), n, device=theirs)
        for _ in range(5):
            x, y = adding(doubling(x)), y * 2 + 1
        gc.collect()
        return x.tolist() == y.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(12)))


@pytest.mark.parametrize("target", ["cuda", "cuda:sm_80"])
def test_an_export_with_weights_and_a_dynamic_dim(target, tmp_path):
    model = nn.Sequential(nn.Linear(5, 40), nn.GELU(), nn.LayerNorm(40), nn.Linear(40, 3))
    fn = slope.jit(lambda x: model(x).softmax(1), "iree", dynamic_dims={"x": {0: "batch"}})
    folder = fn.export(tmp_path / "model", slope.randn(6, 5), target=target)
    done = command(sys.executable, "-m", "model", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    for batch in 1, 6, 1000:
        x = slope.randn(batch, 5)
        testing.assert_close(imported(folder).run(x.numpy()), model(x).softmax(1))
