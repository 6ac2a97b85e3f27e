"""Every layer of `slope.nn`, batched over the dims of its input and of its parameters."""

import numpy as np
import pytest

import slope
from slope import nn
from slope.errors import ShapeError
from slope_dims import dims

F = nn.functional

# The arguments of a layer, and the shape of each of its inputs. Most need neither.
LAYERS = {
    **{
        f"{kind}{n}d": (args, [(2, 4, *[4] * n)])
        for n in (1, 2, 3)
        for kind, args in {
            "AdaptiveAvgPool": (2,),
            "AvgPool": (2,),
            "MaxPool": (2,),
            "BatchNorm": (4,),
            "Conv": (4, 3, 2),
            "ConvTranspose": (4, 3, 2),
        }.items()
    },
    **dict.fromkeys(["GRU", "GRUCell", "LSTM", "LSTMCell", "Linear", "RNN"], ((4, 2), [(3, 4)])),
    **dict.fromkeys(["LayerNorm", "PReLU", "RMSNorm"], ((4,), [(3, 4)])),
    **dict.fromkeys(["LogSoftmax", "Softmax"], ((0,), [(3, 4)])),
    **{name: ((), [(3, 4)] * 2) for name in nn.__all__ if name.endswith("Loss")},
    "Dropout2d": ((), [(2, 4, 4, 4)]),
    "Embedding": ((4, 2), ["labels"]),
    "GroupNorm": ((2, 4), [(3, 4)]),
    "MultiheadAttention": ((4, 2), [(3, 4)] * 3),
    "NLLLoss": ((), [(3, 4), "labels"]),
    "Unflatten": ((1, (2, 2)), [(3, 4)]),
}
CONTAINERS = ("Buffer", "Module", "Parameter", "Sequential")
NAMES = [name for name in nn.__all__ if name[0].isupper() and not name.startswith(CONTAINERS)]


def first(out):
    return out[0] if isinstance(out, tuple) else out


@pytest.mark.parametrize("name", NAMES)
def test_a_layer_is_batched_over_examples_and_over_an_ensemble(name):
    args, shapes = LAYERS.get(name, ((), [(3, 4)]))
    members = [getattr(nn, name)(*args).eval() for _ in range(2)]
    inputs = [slope.randint(4, (2, 3)) if s == "labels" else slope.rand(2, *s) for s in shapes]
    b, e = dims(sizes=[2, 2])
    ensemble = slope.tree_map(lambda *each: slope.stack(each)[e], *members)
    for model in (members[0], ensemble):
        out = first(model(*(x[b] for x in inputs)))
        out = (out if e in out.dims else out.expand(e)).order(e, b).numpy()
        for m, n in np.ndindex(2, 2):
            expected = first(members[m * (model is ensemble)](*(x[n] for x in inputs)))
            np.testing.assert_allclose(out[m, n], expected.numpy(), 1e-4, 1e-5, strict=True)


def test_dropout_draws_for_each_element():
    i, j = dims(sizes=[30, 30])
    kept = nn.Dropout(0.5)(slope.ones(()).expand(i, j)).order(i, j).numpy()
    assert set(kept.flat) == {0, 2} and len(np.unique(kept, axis=0)) == 30
    assert len(np.unique(kept, axis=1).T) == 30


def test_an_ensemble_keeps_its_own_running_statistics():
    e, x = dims(sizes=[2]), slope.randn(2, 5, 3)
    ensemble = slope.tree_map(lambda p: p.expand(e), nn.BatchNorm1d(3))
    slope.jit(lambda model, x: model(x))(ensemble, x[e])
    got = ensemble.running_mean.order(e).numpy()
    np.testing.assert_allclose(got, 0.1 * x.numpy().mean(1), atol=1e-6)


def test_layers_take_a_dim_for_their_dim():
    i, j = dims()
    x = slope.randn(3, 4)
    got = slope.jit(lambda layer, x: layer(x))(nn.Softmax(dim=i), x[i, j]).order(i, j)
    np.testing.assert_allclose(got.numpy(), x.softmax(0).numpy(), atol=1e-6)
    got = F.normalize(x[i, j], dim=i).order(i, j)
    np.testing.assert_allclose(got.numpy(), F.normalize(x, dim=0).numpy(), atol=1e-6)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: F.linear(x, slope.ones(2, 4)),
        lambda x: F.layer_norm(x, (4,)),
        lambda x: F.rms_norm(x, [4]),
        lambda x: x @ slope.ones(4, 2),
    ],
)
def test_a_layer_never_works_on_a_first_class_dim(fn):
    with pytest.raises(ShapeError, match=r"\(\)"):
        fn(slope.ones(3, 4)[dims(2)])
