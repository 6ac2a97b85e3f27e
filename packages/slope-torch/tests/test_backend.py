"""`torch.compile(backend="slope")`, with eager PyTorch as the oracle."""

import copy
import gc
import math
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from slope_torch import FallbackWarning
from slope_torch._decompositions import decompositions
from slope_torch._rules.table import RULES


def compiled(fn, **settings):
    return torch.compile(fn, backend="slope", **settings)


def frozen(model, **settings):
    return compiled(model, options={"freeze": True}, **settings)


def check(fn, *args, **settings):
    """The results, with their strides, and the arguments afterwards."""
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    got = compiled(fn, fullgraph=True, **settings)(*ours)
    assert_close(got, fn(*theirs), check_stride=True, equal_nan=True)
    assert_close(ours, theirs, equal_nan=True)
    return got


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU6())
        self.depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8, bias=False)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
        self.head = nn.Linear(8, 20)

    def forward(self, x):
        x = self.stem(x)
        x = F.max_pool2d(x + self.depthwise(x), 2)
        return self.head(self.layer(x.flatten(2).mT))[:, 0]


def trained(model, run, batches):
    opt, losses = torch.optim.SGD(model.parameters(), 0.05, 0.9), []
    for x in batches:
        opt.zero_grad()
        losses.append(F.cross_entropy(run(x), torch.arange(len(x))))
        losses[-1].backward()
        opt.step()
    return losses, model.state_dict(), [p.grad for p in model.parameters()]


def test_training_with_pytorchs_optimiser(backend):
    ours, batches = Net(), torch.randn(3, 4, 3, 12, 12)
    theirs = copy.deepcopy(ours)
    got = trained(ours, compiled(ours, fullgraph=True), batches)
    assert_close(got, trained(theirs, theirs, batches), rtol=1e-4, atol=1e-5, check_stride=True)


def test_training_at_any_batch_size_takes_one_compile_each_way(compiles):
    ours, batches = Net(), [torch.randn(n, 3, 12, 12) for n in (5, 7, 2)]
    theirs = copy.deepcopy(ours)
    torch._dynamo.mark_dynamic(batches[0], 0)
    got = trained(ours, compiled(ours), batches)
    assert_close(got, trained(theirs, theirs, batches), rtol=1e-4, atol=1e-5)
    assert len(compiles) == 2


def sized(x, n):
    rows, columns = x.shape
    y = torch.cat([x, x[1:, :] * n]).reshape(-1)[::2] / math.sqrt(columns)
    return y + torch.arange(len(y)) % rows, x.t()[: columns // 2].exp(), rows * columns - n


def test_symbolic_sizes_and_numbers(backend):
    fn, large = compiled(sized, dynamic=True), 999 if backend == "iree" else 2**40
    for shape, n in ((5, 8), 3), ((7, 10), -4), ((9, 6), 0), ((11, 14), large):
        x = torch.randn(shape)
        assert_close(fn(x, n), sized(x, n))


def test_a_mean_over_symbolic_sizes_stays_compiled(compiles):
    model = nn.Sequential(nn.GroupNorm(2, 4), nn.AdaptiveAvgPool2d(1))
    ours = compiled(model, dynamic=True)
    for shape in (2, 4, 5, 7), (3, 4, 9, 6):
        x = torch.randn(shape, requires_grad=True)
        outs = ours(x), model(x)
        assert_close(*((y, torch.autograd.grad(y.sin().sum(), x)) for y in outs))
    assert len(compiles) == 2


def test_a_size_that_is_a_sum_passes_to_the_backward_pass(compiles):
    fn = lambda x: torch.cat([x, x[:1]]).tanh().square().sum()
    ours = compiled(fn, dynamic=True)
    for rows in 5, 9, 3:
        x = torch.randn(rows, 4, requires_grad=True)
        assert_close(*(torch.autograd.grad(f(x), x) for f in (ours, fn)))
    assert len(compiles) == 2


def test_a_float_that_changes_is_not_compiled_each_time(compiles):
    fn, x = compiled(lambda x, rate: x * rate + 1), torch.randn(4)
    for rate in 0.5, 0.25, 0.125, 3.0:
        assert_close(fn(x, rate), x * rate + 1)
    assert len(compiles) <= 2


def test_graph_breaks_and_branches_on_data():
    def fn(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y[y > 0].cos() if y.sum() > 0 else y * 2

    for x in torch.rand(6), -torch.rand(6):
        x.requires_grad_()
        assert_close(*((y := f(x), torch.autograd.grad(y.sum(), x)) for f in (compiled(fn), fn)))


def test_sizes_that_depend_on_data_within_one_graph():
    def fn(x):
        places = (x > 0).nonzero()[:, 0]
        return x[places].exp().cumsum(0) * (x > 1).sum().item()

    ours = compiled(fn, fullgraph=True)
    for x in torch.randn(9), torch.rand(9) + 1, -torch.rand(9):
        assert_close(ours(x), fn(x))


def test_inputs_are_updated_in_place():
    def fn(x, y):
        x[1:, ::2].mul_(2)
        y.t().add_(x.t())
        x.diagonal().zero_()
        return x + y, y[0]

    check(fn, torch.randn(4, 4), torch.randn(4, 4))


def test_inputs_that_share_memory():
    def fn(a, b):
        a.add_(1)
        return a * 2, b * 3

    x, y = torch.arange(6.0), torch.arange(6.0)
    assert_close((compiled(fn)(x[:4], x[2:]), x), (fn(y[:4], y[2:]), y))


STRIDED = {
    "transposed": lambda x: x.permute(2, 0, 3, 1),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "sliced": lambda x: x[1:, :, ::2],
    "expanded": lambda x: x[:, :1].expand(-1, 4, -1, -1),
    "overlapping": lambda x: x[0].unfold(2, 3, 1),
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("layout", STRIDED)
def test_results_have_eagers_strides(layout):
    def fn(x):
        y = x * 2
        return y, y.mT[..., 1:], x.sum(1, keepdim=True), x.clone(), (x + 1)[:, :1].expand_as(x)

    x = STRIDED[layout](torch.randn(3, 4, 5, 6))
    assert_close(compiled(fn)(x), fn(x), check_stride=True)


def test_results_share_memory_just_as_eagers_do(backend):
    def fn(x):
        y, zeros = x.exp(), torch.zeros(200, 200)
        return x, x[1:], x.clone(), x + 0, y, y.t(), x.exp(), zeros, torch.zeros(200, 200)

    def sharing(results):
        places = [x.untyped_storage().data_ptr() for x in results]
        return list(map(places.index, places))

    ours, x = compiled(fn), torch.randn(200, 200)
    first, kept = ours(x), copy.deepcopy(fn(x))
    assert sharing(first) == sharing(fn(x))
    for result in ours(x)[2:]:
        result.fill_(7)
    assert_close(first, kept)
    assert_close(ours(x), kept)


def fused_step(weight):
    weight.grad = torch.ones_like(weight)
    torch.optim.Adam([weight], 0.5, fused=True).step()


UPDATES = [
    lambda weight: weight.mul_(2),
    lambda weight: weight.data.add_(1),
    lambda weight: weight.detach().numpy().fill(0.25),
    lambda weight: setattr(weight, "data", torch.randn_like(weight)),
    fused_step,
]


@torch.no_grad()
def test_an_update_by_any_route_is_seen(backend):
    model = nn.Sequential(nn.Conv2d(16, 128, 3), nn.Flatten(), nn.Linear(512, 64))
    ours, x = compiled(model), torch.randn(8, 16, 4, 4)
    for update in UPDATES:
        ours(x)
        for weight in model.parameters():
            update(weight)
        assert_close(ours(x), model(x), rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_frozen_weights_serve_each_module_that_shares_a_graph(backend, mode):
    models, x = [Net().eval() for _ in range(2)], torch.randn(3, 3, 12, 12)
    run = frozen(lambda model, x: model(x))
    with mode():
        for model in models * 2:
            assert_close(run(model, x), model(x), rtol=1e-4, atol=1e-5)
    models[0].load_state_dict(Net().state_dict())
    with mode():
        assert_close(run(models[0], x), models[0](x), rtol=1e-4, atol=1e-5)


@torch.no_grad()
def test_freezing_folds_what_follows_from_weights_but_no_result(compiles):
    class Scaled(nn.Linear):
        def forward(self, x):
            self.calls += 1
            return F.linear(x, self.weight.tanh()), self.bias.exp(), self.calls * 2

    model, x = Scaled(16, 16), torch.randn(8, 16)
    model.register_buffer("calls", torch.zeros(()))
    twin, ours = copy.deepcopy(model), frozen(model)
    for _ in range(3):
        assert_close(got := ours(x), twin(x))
        got[1].zero_()
    assert "tanh" not in str(compiles[0])


def test_freezing_leaves_training_alone():
    model, x = nn.Linear(4, 4), torch.randn(2, 4)
    frozen(model)(x).sum().backward()
    assert_close(model.weight.grad, x.sum(0).expand(4, 4))


@torch.no_grad()
@pytest.mark.parametrize("compile", [compiled, frozen])
def test_no_tensor_is_kept_alive(compile):
    run, model, x = compile(lambda model, x: model(x)), nn.Linear(64, 64), torch.randn(8, 64)
    run(nn.Linear(64, 64), torch.randn(8, 64))
    storages = [weakref.ref(each.untyped_storage()) for each in (model.weight, x, run(model, x))]
    del model, x
    gc.collect()
    assert [each() for each in storages] == [None] * 3


def test_autocast():
    model, x = (
        nn.Sequential(nn.Linear(16, 32), nn.LayerNorm(32), nn.Linear(32, 4)),
        torch.randn(5, 16),
    )

    def results(run):
        with torch.autocast("cpu"):
            y = run(x)
        return y, torch.autograd.grad(y.float().square().sum(), list(model.parameters()))

    assert_close(results(compiled(model)), results(model), rtol=2e-2, atol=2e-2)


def test_manual_seed_decides_the_random_numbers(compiles):
    import slope

    def draws(x):
        return F.dropout(x, 0.25), torch.randn_like(x), torch.randperm(9), torch.randint(3, 7, [99])

    fn, x, before = compiled(draws), torch.ones(4000, requires_grad=True), slope.get_rng_state()
    torch.manual_seed(1)
    first, second = fn(x), fn(x)
    torch.manual_seed(1)
    assert_close(fn(x), first)
    assert not any(map(torch.equal, first, second))
    dropped, normal, order, integers = first
    assert_close(torch.autograd.grad(dropped.sum(), x)[0], dropped)
    figures = torch.stack([(dropped == 0).float().mean(), dropped.mean(), *torch.std_mean(normal)])
    assert figures.tolist() == pytest.approx([0.25, 1, 1, 0], abs=0.05)
    assert (sorted(order.tolist()), set(integers.tolist())) == (list(range(9)), {3, 4, 5, 6})
    assert (slope.get_rng_state(), len(compiles)) == (before, 2)


@torch.library.custom_op("tests::tripled", mutates_args=())
def tripled(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy(force=True) * 3)


tripled.register_fake(torch.empty_like)
tripled.register_autograd(lambda _, grad: tripled(grad))


def test_an_op_that_slope_lacks_runs_in_pytorch_with_one_warning(compiles):
    fn, x = lambda x: tripled(tripled(x.sin()).cos()).exp(), torch.randn(5, requires_grad=True)
    with pytest.warns(FallbackWarning, match="tests.tripled runs in PyTorch") as caught:
        y = compiled(fn, fullgraph=True)(x)
        assert len(compiles) == 3
        assert_close(
            (y, torch.autograd.grad(y.sum(), x)), (z := fn(x), torch.autograd.grad(z.sum(), x))
        )
    assert [each.category for each in caught].count(FallbackWarning) == 1


def test_a_dtype_that_slope_cannot_compile_runs_in_pytorch():
    with pytest.warns(FallbackWarning, match="of torch.complex64"):
        check(lambda x: torch.fft.rfft(x * 2).abs() + 1, torch.randn(8))


def test_lines_on_which_slopes_own_ops_differ():
    def fn(x, half, small):
        values, indices = x[0].max(1)
        mixed = half * 65536.0, half.bfloat16() / x[0, 0, 0], small + 300, small // 3, small == 2.5
        edges = torch.tensor([math.nan, -math.inf, -0.0, 4.0])
        return values, indices, x[0, :, [0, 1]], mixed, edges.sign(), edges**0.5, edges.relu()

    check(
        fn, torch.randn(2, 2, 3), torch.full([3], 0.001).half(), torch.arange(-3, 3).to(torch.int8)
    )


@pytest.mark.parametrize(
    ("fn", "error"),
    [
        (lambda x, at: x[at + 9], IndexError),
        (lambda x, at: F.embedding(at - 2, x), IndexError),
        (lambda x, at: at // (at - 1), RuntimeError),
    ],
)
def test_what_raises_in_pytorch_raises(fn, error):
    for run in fn, compiled(fn):
        with pytest.raises(error):
            run(torch.randn(3, 2), torch.ones(2, dtype=torch.long))


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_grouped_heads_and_rows_that_see_nothing(causal):
    q, k, v = (torch.randn(2, heads, 7, 8, requires_grad=True) for heads in (4, 2, 2))
    mask = None if causal else (torch.rand(2, 1, 7, 7) > 0.5) & (torch.arange(7) > 0)[:, None]

    def fn(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=True)

    results = [
        (y := f(q, k, v), torch.autograd.grad(y.sin().sum(), (q, k, v))) for f in (compiled(fn), fn)
    ]
    assert_close(*results)
    with torch.no_grad():
        check(fn, q, k, v)


def test_long_causal_attention_and_its_gradients():
    qkv = [torch.randn(1, heads, 530, 8, requires_grad=True) for heads in (2, 1, 1)]

    def attend(*qkv):
        return F.scaled_dot_product_attention(*qkv, is_causal=True, enable_gqa=True)

    outs = compiled(attend)(*qkv), attend(*qkv)
    assert_close(*((out, torch.autograd.grad(out.sin().sum(), qkv)) for out in outs))


def test_checkpointing_and_a_second_backward_pass():
    layer, x = nn.Sequential(nn.Linear(6, 6), nn.Tanh()), torch.randn(3, 6, requires_grad=True)
    fn = lambda x: torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False).square().sum()
    loss = compiled(fn)(x)
    for _ in range(2):
        assert_close(torch.autograd.grad(loss, x, retain_graph=True), torch.autograd.grad(fn(x), x))


@torch.no_grad()
def test_threads_call_at_once():
    model, inputs = nn.Linear(256, 256), torch.randn(16, 64, 256)
    ours = torch.no_grad()(compiled(model))
    ours(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        assert_close(torch.stack(list(pool.map(ours, inputs))), model(inputs))


SHARING_THREADS = """
import os, threading, time, torch
torch.set_num_threads(2)
model, x = torch.nn.Linear(512, 512).requires_grad_(False), torch.randn(512, 512)
ours = torch.compile(model, backend="slope", options={"backend": "halide"})
wanted = model(x)
right = lambda: abs(ours(x).numpy() - wanted.numpy()).max() < 1e-4

def workers_time():
    workers = [t.ident for t in threading.enumerate() if t.name == "slope-halide"]
    assert workers
    return sum(time.clock_gettime(time.pthread_getcpuclockid(t)) for t in workers)

assert right()
time.sleep(0.2)
before = workers_time()
assert all(right() for _ in range(20))
assert workers_time() == before
if not os.fork():
    os._exit(not right())
print(os.wait()[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the clocks of threads")
def test_halide_takes_pytorchs_threads_but_not_after_a_fork():
    done = run_script(SHARING_THREADS, SLOPE_NUM_THREADS="2")
    assert done.stdout == "0\n", done.stderr


def test_every_op_of_core_aten_has_a_rule_or_a_decomposition():
    names = [n[6:] for n in torch._C._dispatch_get_all_op_names() if n.startswith("aten::")]
    pairs = (name.partition(".")[::2] for name in names)
    ops = [getattr(getattr(torch.ops.aten, name), form or "default") for name, form in pairs]
    # Tracing replaces an op that mutates, and one that reads a size.
    core = [op for op in ops if torch.Tag.core in op.tags and not op._schema.is_mutable]
    left = {str(op) for op in core if op not in RULES and op not in decompositions()}
    assert len(core) > 150
    assert {name for name in left if "sym_" not in name} == {
        "aten._fft_c2r.default",
        "aten._fft_r2c.default",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [({"frozen": True}, "no option 'frozen'.*'freeze'"), ({"backend": "tpu"}, "tpu")],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        compiled(torch.sin, options=options)(torch.ones(2))


def run_script(code, **env):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, env=env or None)


def test_it_needs_no_import_and_no_compiler(tmp_path):
    code = "import torch; print(torch.compile(torch.exp, backend='slope')(torch.zeros(2)).tolist())"
    done = run_script(code, PATH=str(tmp_path), HOME=str(tmp_path))
    assert done.stdout == "[1.0, 1.0]\n", done.stderr


def test_another_pytorch_is_refused():
    done = run_script("import torch; torch.__version__ = '2.14.0'; import slope_torch")
    assert "supports PyTorch 2.13, but this is PyTorch 2.14.0" in done.stderr
