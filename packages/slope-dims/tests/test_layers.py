"""Every layer of `slope.nn`, batched over the dims of its input and of its parameters."""

import numpy as np
import pytest

import slope
from slope import nn
from slope.errors import ShapeError
from slope_dims import dims

F = nn.functional

IMAGES = (2, 4, 4, 4)
# The arguments of a layer, and the shape of each of its inputs. Most need neither.
LAYERS = {
    **{
        f"{kind}{n}d": (args, [(2, 4, *[4] * n)])
        for n in (1, 2, 3)
        for kind, args in {
            "AdaptiveAvgPool": (2,),
            "AdaptiveMaxPool": (2,),
            "AvgPool": (2,),
            "ConstantPad": (1, 0.5),
            **dict.fromkeys(["CircularPad", "ReflectionPad", "ReplicationPad", "ZeroPad"], (1,)),
            "Dropout": (),
            "InstanceNorm": (4,),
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
    **{name: ((), [(3, 4)] * 3) for name in nn.__all__ if name.startswith(("Triplet", "Gauss"))},
    **dict.fromkeys(["CosineSimilarity", "PairwiseDistance"], ((), [(3, 4)] * 2)),
    **dict.fromkeys(["ChannelShuffle", "LocalResponseNorm", "Unfold"], ((2,), [IMAGES])),
    **dict.fromkeys(["PixelShuffle", "PixelUnshuffle"], ((2,), [IMAGES])),
    **{name: ((5,), [IMAGES]) for name in nn.__all__ if name.startswith("Upsampl")},
    **{f"MaxUnpool{n}d": ((4,), [(3, *[1] * n), (3, *[1] * n, "labels")]) for n in (1, 2, 3)},
    "Bilinear": ((4, 4, 2), [(3, 4)] * 2),
    "CTCLoss": ((4,), [(6, 5), "labels", "length", "length"]),
    "CosineEmbeddingLoss": ((), [(3, 4), (3, 4), "labels"]),
    "EmbeddingBag": ((4, 2), [(2, 3, "labels")]),
    "Fold": ((3, 2), [(4, 4)]),
    "MarginRankingLoss": ((), [(3,)] * 3),
    "MultiMarginLoss": ((), [(3, 4), "labels"]),
    "Softmin": ((0,), [(3, 4)]),
    "Threshold": ((0.5, 2.0), [(3, 4)]),
    "Transformer": ((4, 2, 1, 1, 6), [(3, 4)] * 2),
    "TransformerDecoder": ((nn.TransformerDecoderLayer(4, 2, 6), 2), [(3, 4)] * 2),
    "TransformerDecoderLayer": ((4, 2, 6), [(3, 4)] * 2),
    "TransformerEncoder": ((nn.TransformerEncoderLayer(4, 2, 6), 2), [(3, 4)]),
    "TransformerEncoderLayer": ((4, 2, 6), [(3, 4)]),
    "Embedding": ((4, 2), ["labels"]),
    "GroupNorm": ((2, 4), [(3, 4)]),
    "MultiheadAttention": ((4, 2), [(3, 4)] * 3),
    "NLLLoss": ((), [(3, 4), "labels"]),
    "Unflatten": ((1, (2, 2)), [(3, 4)]),
}
NO_LAYERS = ("Buffer", "Module", "Parameter", "QuantizedWeight", "Sequential")
NAMES = [name for name in nn.__all__ if name[0].isupper() and not name.startswith(NO_LAYERS)]


def examples(shape):
    if shape == "length":
        return slope.tensor([3, 2])
    if "labels" in shape:
        return slope.randint(4, (2, 3) if shape == "labels" else (2, *shape[:-1]))
    return slope.rand(2, *shape)


def first(out):
    return out[0] if isinstance(out, tuple) else out


@pytest.mark.parametrize("name", NAMES)
def test_a_layer_is_batched_over_examples_and_over_an_ensemble(name):
    args, shapes = LAYERS.get(name, ((), [(3, 4)]))
    members = [getattr(nn, name)(*args).eval() for _ in range(2)]
    inputs = list(map(examples, shapes))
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


@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_a_quantized_layer_is_batched_over_examples(kind):
    layer, x = nn.quantize(nn.Sequential(nn.Linear(40, 3)), kind), slope.rand(2, 40)
    batch = dims()
    expected = [layer(row).numpy() for row in x]
    np.testing.assert_allclose(layer(x[batch]).order(batch).numpy(), expected, atol=1e-6)
