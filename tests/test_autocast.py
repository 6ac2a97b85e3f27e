"""`autocast`, against PyTorch's on a CPU."""

import threading

import numpy as np
import pytest
import torch

import slope
from slope import nn, optim
from slope.errors import DTypeError
from slope.nn import functional as F
from slope.testing import assert_close
from slope_dims import dims


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def near(ours, theirs, tolerance=0.02):
    assert str(ours.dtype) == str(theirs.dtype).removeprefix("torch.")
    wanted = theirs.detach().double().numpy()
    np.testing.assert_allclose(ours.double().numpy(), wanted, 0, tolerance * abs(wanted).max())


# a and b are float32 matrices, h is a in bfloat16, s is a stack of them, and v is a vector.
LINES = """
a @ b
h @ b
a.double() @ b.double()
a.long() @ b.long()
a @ v
v @ v
T.mv(a, v)
T.dot(v, v)
T.outer(v, v)
T.mm(a, b)
T.bmm(s, s)
T.addmm(v, a, b, beta=2)
T.addmv(v, a, v)
T.baddbmm(s, s, s)
T.addbmm(a, s, s)
T.tensordot(s, a, 1)
T.inner(a, b)
T.einsum("bij,jk->bik", s, a)
T.einsum("ij,ij->ij", a, b)
T.einsum("ij->i", a)
F.linear(a, b, v)
F.linear(a, weight=b)
F.conv1d(s, s.permute(1, 2, 0), v)
F.conv_transpose1d(s, s.permute(1, 2, 0))
F.conv2d(s[None], s[None, :, :3, :3])
F.scaled_dot_product_attention(s, s, s, a)
F.prelu(a, v)
a + b
h + b
h.sum(0)
h.softmax(0)
h.prod(0)
h.trace()
T.cdist(h, h * 2)
T.cat([h, a])
F.layer_norm(h, (6,), v, v)
F.batch_norm(h, None, None, v, v, True)
F.gelu(h)
F.cross_entropy(h, T.arange(6))
F.nll_loss(h, T.arange(6))
F.mse_loss(h, h * 2)
F.smooth_l1_loss(h, b)
F.binary_cross_entropy_with_logits(h, h.sigmoid())
F.kl_div(h, h.softmax(1), reduction="sum")
F.triplet_margin_loss(h, h * 2, h.T)
""".strip().splitlines()


def names(library):
    arrays = {
        "a": normal(6, 6),
        "b": normal(36).reshape(6, 6),
        "s": normal(2, 6, 6),
        "v": normal(6),
    }
    found = {name: library.tensor(x) for name, x in arrays.items()}
    return found | {"h": found["a"].bfloat16(), "T": library, "F": library.nn.functional}


@pytest.mark.parametrize("line", LINES)
def test_dtypes_and_values(line):
    with slope.autocast("cpu", dtype=slope.bfloat16), torch.autocast("cpu", dtype=torch.bfloat16):
        near(eval(line, names(slope)), eval(line, names(torch)))


def test_sums_are_float32(mode):
    x = slope.ones(8, 4096)
    assert mode(slope.autocast()(lambda x: x @ x.T))(x).tolist() == [[4096] * 8] * 8


def network(nn):
    layers = nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.Flatten(), nn.Linear(128, 32)
    return nn.Sequential(*layers, nn.LayerNorm(32), nn.Tanh(), nn.Linear(32, 10))


@pytest.mark.sweep_on("iree")
def test_training(mode):
    torch.manual_seed(0)
    theirs, ours, x, y = network(torch.nn), network(nn), normal(16, 4, 6, 6), np.arange(16) % 10
    ours.load_state_dict(theirs.state_dict())
    opt, their_opt = optim.SGD(ours, 0.05), torch.optim.SGD(theirs.parameters(), 0.05)

    def loss_of(model):
        with slope.autocast("cpu"):
            return F.cross_entropy(model(x), y)

    @mode
    def step(model, opt):
        loss, grads = slope.value_and_grad(loss_of)(model)
        return *opt(model, grads), loss

    for _ in range(5):
        ours, opt, loss = step(ours, opt)
        with torch.autocast("cpu"):
            wanted = torch.nn.functional.cross_entropy(theirs(torch.tensor(x)), torch.tensor(y))
        their_opt.zero_grad()
        wanted.backward()
        their_opt.step()
        near(loss, wanted)
    for name, wanted in theirs.state_dict().items():
        near(ours.state_dict()[name], wanted, 0.03)


@slope.custom_vjp
def with_a_rule(a, b):
    return a @ b


with_a_rule.defvjp(
    lambda a, b: (a @ b, (a, b)), lambda ab, ct: ((ct @ ab[1].T).float(), (ab[0].T @ ct).float())
)
FORMS = {
    "plain": slope.matmul,
    "jit": slope.jit(slope.matmul, "numpy"),
    "vmap": slope.vmap(slope.matmul, (0, None)),
    "checkpoint": slope.checkpoint(slope.matmul),
    "scan": lambda a, b: slope.scan(lambda _, row: (0, row @ b), 0, a)[1],
    "cond": lambda a, b: slope.cond(slope.tensor(True), lambda: a @ b, lambda: b @ a),
    "custom_vjp": with_a_rule,
}


@pytest.mark.parametrize("form", FORMS)
def test_under_transforms(form):
    fn, given, theirs = FORMS[form], names(slope), names(torch)
    a, b = given["a"], given["b"]
    for _ in range(2):  # a call that is recognised, too
        assert fn(a, b).dtype is slope.float32
        with slope.autocast():
            assert_close(fn(a, b), a.bfloat16() @ b.bfloat16(), 0, 0)
    gradient = slope.grad(lambda a: slope.autocast()(fn)(a, b).float().sum())(a)
    assert_close(gradient, (slope.ones(6, 6).bfloat16() @ b.bfloat16().T).float(), 0, 0)
    with slope.autocast(), torch.autocast("cpu"):
        near(slope.jvp(lambda a: fn(a, b), (a,), (b,))[1], theirs["b"] @ theirs["b"])


def test_a_contraction_of_dims_is_a_product():
    a, b, (i, j, k) = names(slope)["a"], names(slope)["b"], dims(3)
    with slope.autocast():
        assert_close((a[i, k] * b[k, j]).sum(k).order(i, j), (a @ b).float(), 0, 0)


def test_recurrent_layers():
    lstm, x = nn.LSTM(6, 5), names(slope)["s"]
    with slope.autocast():
        out = lstm(x)[0]
    assert out.dtype is slope.bfloat16
    assert_close(out.float(), lstm(x)[0], 0, 0.02)


def test_blocks_nest_and_belong_to_their_thread():
    a, block, seen = slope.ones(2, 2), slope.autocast(dtype=slope.float16), []
    with pytest.raises(KeyError), block, block:
        thread = threading.Thread(target=lambda: seen.append((a @ a).dtype))
        thread.start()
        thread.join()
        with slope.autocast(enabled=False):
            seen += [(a @ a).dtype, slope.is_autocast_enabled()]
        seen += [(a @ a).dtype, slope.is_autocast_enabled()]
        raise KeyError
    assert seen == [slope.float32, slope.float32, False, slope.float16, True]
    assert (a @ a).dtype is slope.float32


def test_bad_arguments():
    with pytest.raises(DTypeError, match="must be bfloat16 or float16"):
        slope.autocast("cpu", slope.int8)
    with pytest.raises(ValueError, match="no kind of device"):
        slope.autocast(slope.bfloat16)
