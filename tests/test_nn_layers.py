"""Every layer and loss against torch: keys, outputs, gradients and 20 steps of training."""

import copy
import math
import zlib

import numpy as np
import pytest
import torch

import slope
from slope import nn, optim
from slope.errors import DTypeError, ShapeError
from slope.nn import functional as F


class Call:
    """A layer's name and arguments, and the inputs to give it. A tuple is a shape of floats."""

    def __init__(self, name, *args, **kwargs):
        self.name, self.args, self.kwargs = name, args, kwargs
        self.training = True

    def on(self, *inputs, training=True, **named):
        self.inputs, self.named, self.training = inputs, named, training
        return self

    def __repr__(self):
        shown = [f"{k}={v}" if np.ndim(v) == 0 else k for k, v in self.kwargs.items()]
        parts = [self.name, *map(str, self.args), *shown, *self.named]
        return "-".join(parts + ["eval"] * (not self.training))

    def build(self, dtype):
        """Both layers with equal weights, and the inputs as arrays."""
        rng = np.random.default_rng(zlib.crc32(repr(self).encode()))

        def array(x):
            if isinstance(x, list):
                return tuple(map(array, x))
            x = rng.standard_normal(x) * 2 if isinstance(x, tuple) else x
            return x.astype(dtype) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x

        torch.manual_seed(0)
        kwargs = {
            key: array(x) if isinstance(x, np.ndarray) else x for key, x in self.kwargs.items()
        }
        theirs = getattr(torch.nn, self.name)(*self.args, **converted(kwargs, torch.tensor))
        ours = getattr(nn, self.name)(*self.args, **converted(kwargs, slope.tensor))
        theirs.to(getattr(torch, dtype)).train(self.training)
        with torch.no_grad():
            for tensor in theirs.state_dict().values():
                tensor += torch.rand(tensor.shape) * 0.3 if tensor.is_floating_point() else 0
        ours.to(dtype).train(self.training).load_state_dict(theirs.state_dict())
        return (
            ours,
            theirs,
            (tuple(map(array, self.inputs)), {k: array(x) for k, x in self.named.items()}),
        )


def converted(tree, to):
    return slope.tree_map(lambda x: to(x) if isinstance(x, np.ndarray) else x, tree)


def leaves(tree):
    return slope.tree_flatten(tree)[0]


def score(outputs):
    """A scalar that depends on each element in its own way."""
    total = 0
    for out in leaves(outputs):
        make = torch.tensor if isinstance(out, torch.Tensor) else slope.tensor
        weights = np.cos(np.arange(math.prod(out.shape))).reshape(out.shape)
        total = total + ((out * make(weights).to(out.dtype)).tanh() + 0.1 * out).mean()
    return total


RNG = np.random.default_rng(0)
LABELS = np.array([2, 0, 4, 1, 4, 3])
IGNORED = np.array([2, -100, 4, 1, -100, 3])
SIGNS = np.array([1, -1, -1, 1])
CLASS_WEIGHTS = np.array([0.5, 2.0, 1.0, 0.1, 3.0])
UNIT = RNG.uniform(0.05, 0.95, (2, 4, 3))
KINKS = np.array([-100, -20.5, -3, -1, -0.3, 0, 0.4, 1, 3, 6, 20.5, 100.0])
PADDING = np.array([[False] * 5, [False, False, True, False, True]])
HIDDEN = np.triu(np.ones((3, 5), bool), 2)
ACTIVATIONS = """
    CELU ELU GELU Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid Mish PReLU ReLU ReLU6 SELU
    SiLU Sigmoid Softplus Softsign Tanh
"""
QKV = (3, 2, 8), (5, 2, 8), (5, 2, 8)

LAYERS = [
    Call("Linear", 4, 3).on((2, 5, 4)),
    Call("Linear", 4, 3, bias=False).on((4,)),
    Call("Embedding", 5, 3).on(LABELS.reshape(2, 3)),
    Call("Embedding", 5, 3, padding_idx=-1).on(LABELS),
    Call("Conv1d", 4, 6, 3, stride=2, padding=1, groups=2).on((2, 4, 9)),
    Call("Conv1d", 2, 3, 4, padding="same", padding_mode="circular").on((2, 7)),
    Call("Conv2d", 3, 4, (3, 2), padding=(1, 2), dilation=(1, 2), bias=False).on((2, 3, 6, 5)),
    Call("Conv2d", 2, 2, 3, padding=(2, 1), padding_mode="reflect").on((1, 2, 5, 4)),
    Call("Conv2d", 2, 2, 3, padding="same", padding_mode="replicate").on((1, 2, 5, 4)),
    Call("Conv3d", 2, 3, 2, stride=(1, 2, 1)).on((2, 2, 3, 4, 3)),
    Call("ConvTranspose1d", 4, 6, 3, 2, 1, 1, groups=2).on((2, 4, 5)),
    Call("ConvTranspose2d", 2, 3, (3, 2), stride=2, dilation=(1, 2)).on((2, 2, 3, 4)),
    Call("ConvTranspose3d", 2, 1, 2, stride=2).on((1, 2, 2, 2, 3)),
    Call("MaxPool1d", 3, 2, 1).on((2, 3, 8)),
    Call("MaxPool2d", 3, 2, dilation=(1, 2), ceil_mode=True).on((2, 2, 8, 8)),
    Call("MaxPool3d", 2).on((2, 4, 4, 5)),
    Call("AvgPool1d", 3, 2, 1, count_include_pad=False).on((2, 3, 8)),
    Call("AvgPool2d", 3, 2, 1, ceil_mode=True).on((2, 2, 6, 7)),
    Call("AvgPool3d", 2, divisor_override=3).on((1, 2, 4, 4, 2)),
    Call("AdaptiveAvgPool1d", 7).on((2, 2, 5)),
    Call("AdaptiveAvgPool2d", 1).on((2, 3, 4, 5)),
    Call("AdaptiveAvgPool2d", (3, 2)).on((2, 7, 6)),
    Call("AdaptiveAvgPool3d", (None, 2, 3)).on((1, 2, 3, 5, 4)),
    Call("BatchNorm1d", 3).on((6, 3)),
    Call("BatchNorm1d", 3, momentum=None, affine=False).on((4, 3, 2)),
    Call("BatchNorm1d", 3, track_running_stats=False).on((4, 3), training=False),
    Call("BatchNorm2d", 3, eps=0.01, momentum=0.3).on((2, 3, 4, 2)),
    Call("BatchNorm2d", 3).on((2, 3, 4, 2), training=False),
    Call("BatchNorm3d", 2).on((2, 2, 2, 3, 2)),
    Call("LayerNorm", 5).on((2, 3, 5)),
    Call("LayerNorm", (3, 5), bias=False).on((2, 3, 5)),
    Call("LayerNorm", 5, elementwise_affine=False).on((5,)),
    Call("GroupNorm", 2, 6).on((2, 6, 3, 2)),
    Call("GroupNorm", 1, 4, affine=False).on((3, 4)),
    Call("RMSNorm", 5).on((2, 3, 5)),
    Call("RMSNorm", (3, 5), eps=0.1).on((2, 3, 5)),
    Call("Dropout", 0.4).on((3, 4), training=False),
    Call("Dropout", 1.0).on((3, 4)),
    Call("Dropout2d", 0.0).on((2, 3, 2, 2)),
    Call("Flatten").on((2, 3, 4)),
    Call("Unflatten", 1, (2, 3)).on((2, 6)),
    Call("Identity", 7).on((2, 3)),
    *(Call(name).on(KINKS) for name in ACTIVATIONS.split()),
    Call("CELU", 0.5).on(KINKS),
    Call("GELU", "tanh").on(KINKS),
    Call("Softplus", 2.0, 5.0).on(KINKS),
    Call("PReLU", 3).on((2, 3, 4)),
    Call("GLU", 1).on((2, 6, 3)),
    Call("Softmax", 1).on((2, 5, 3)),
    Call("LogSoftmax", -1).on((2, 5)),
    Call("MultiheadAttention", 8, 2).on(*QKV, key_padding_mask=PADDING, attn_mask=HIDDEN),
    Call("MultiheadAttention", 8, 4, add_bias_kv=True, add_zero_attn=True).on(
        *QKV, attn_mask=(8, 3, 5), average_attn_weights=False
    ),
    Call("MultiheadAttention", 8, 2, bias=False, kdim=3, vdim=4, batch_first=True).on(
        (2, 3, 8), (2, 5, 3), (2, 5, 4), need_weights=False
    ),
    Call("MultiheadAttention", 4, 2).on((3, 4), (5, 4), (5, 4), key_padding_mask=PADDING[1]),
    Call("LSTM", 3, 4).on((5, 2, 3)),
    Call("LSTM", 3, 4, 2, batch_first=True, bidirectional=True, proj_size=2).on(
        (2, 3, 3), [(4, 2, 2), (4, 2, 4)]
    ),
    Call("GRU", 3, 4, 2, bias=False).on((3, 3), (2, 4)),
    Call("GRU", 3, 4, bidirectional=True).on((4, 2, 3)),
    Call("RNN", 3, 4, 1, "relu").on((3, 2, 3)),
    Call("RNN", 3, 2).on((3, 3)),
    Call("LSTMCell", 3, 4).on((2, 3), [(2, 4), (2, 4)]),
    Call("GRUCell", 3, 4).on((3,)),
    Call("CrossEntropyLoss").on((6, 5), LABELS),
    Call("CrossEntropyLoss").on((5,), np.array(3)),
    Call("CrossEntropyLoss", weight=CLASS_WEIGHTS, label_smoothing=0.2).on((6, 5), IGNORED),
    Call("CrossEntropyLoss", ignore_index=4, reduction="none").on((2, 5, 3), LABELS.reshape(2, 3)),
    Call("CrossEntropyLoss", reduction="sum", label_smoothing=0.1).on((6, 5), IGNORED),
    Call("CrossEntropyLoss", weight=CLASS_WEIGHTS[:4], label_smoothing=0.1).on((2, 4, 3), UNIT),
    Call("NLLLoss", weight=CLASS_WEIGHTS).on((6, 5), IGNORED),
    Call("MSELoss").on((3, 4), (3, 4)),
    Call("L1Loss", reduction="sum").on((3, 4), (3, 4)),
    Call("HuberLoss", delta=1.5).on((3, 4), (3, 4)),
    Call("SmoothL1Loss", beta=0.5, reduction="none").on((3, 4), (3, 4)),
    Call("BCELoss", weight=CLASS_WEIGHTS[:3]).on(UNIT[0], UNIT[1]),
    Call("BCEWithLogitsLoss").on(KINKS.reshape(4, 3), UNIT[0]),
    Call("BCEWithLogitsLoss", weight=UNIT[1], pos_weight=CLASS_WEIGHTS[:3]).on((4, 3), UNIT[0]),
    Call("KLDivLoss", reduction="batchmean").on((4, 3), UNIT[0]),
    Call("KLDivLoss", reduction="sum", log_target=True).on((4, 3), (4, 3)),
    Call("Bilinear", 3, 2, 4).on((5, 3), (5, 2)),
    Call("EmbeddingBag", 5, 3).on(LABELS.reshape(2, 3)),
    Call("EmbeddingBag", 5, 3, mode="max", padding_idx=1).on(LABELS, np.array([0, 2, 2, 5])),
    Call("EmbeddingBag", 5, 3, mode="sum").on(LABELS, np.array([0, 4]), (6,)),
    *(Call(f"InstanceNorm{n}d", 3, affine=n > 1).on((2, 3, *[3] * n)) for n in (1, 2, 3)),
    Call("InstanceNorm1d", 3, track_running_stats=True).on((2, 3, 5)),
    Call("LocalResponseNorm", 2, 0.1).on((2, 5, 3)),
    *(Call(f"AdaptiveMaxPool{n}d", 2).on((2, 2, *[5] * n)) for n in (1, 2, 3)),
    *(
        Call(f"MaxUnpool{n}d", 2).on((1, 1, *[1] * (n - 1), 2), np.array([3, 0], ndmin=n + 2))
        for n in (1, 2, 3)
    ),
    *(
        Call(f"{kind}Pad{n}d", (1, 2) * n, *[0.5] * (kind == "Constant")).on((2, 2, *[3] * n))
        for kind in ("Circular", "Constant", "Reflection", "Replication", "Zero")
        for n in (1, 2, 3)
    ),
    Call("Upsample", scale_factor=1.5).on((2, 2, 3, 4)),
    Call("Upsample", 7, mode="linear").on((2, 2, 5)),
    Call("Upsample", (5, 3), mode="bicubic", align_corners=True).on((1, 2, 3, 4)),
    Call("Upsample", scale_factor=2, mode="trilinear").on((1, 1, 2, 3, 2)),
    Call("UpsamplingBilinear2d", scale_factor=2).on((2, 1, 3, 2)),
    Call("UpsamplingNearest2d", (4, 5)).on((2, 1, 3, 2)),
    Call("Unfold", 2, padding=1, stride=2).on((2, 2, 4, 3)),
    Call("Fold", (3, 4), 2).on((2, 8, 6)),
    Call("PixelShuffle", 2).on((2, 8, 2, 3)),
    Call("PixelUnshuffle", 2).on((2, 1, 4, 2)),
    Call("ChannelShuffle", 2).on((2, 6, 3)),
    Call("Dropout1d", 0.0).on((2, 3, 2)),
    Call("Dropout3d", 0.5).on((2, 3, 2, 2, 2), training=False),
    Call("AlphaDropout", 0.5).on((2, 3), training=False),
    *(Call(name).on(KINKS) for name in ("Hardshrink", "Softshrink", "Tanhshrink")),
    Call("Threshold", 0.4, -2.0).on(KINKS),
    Call("RReLU").on(KINKS[KINKS != 0], training=False),
    Call("Softmin", 1).on((2, 5)),
    Call("CosineSimilarity").on((3, 4), (3, 4)),
    Call("PairwiseDistance", 1.5).on((3, 4), (3, 4)),
    Call("TransformerEncoderLayer", 4, 2, 6, 0.0, "gelu", norm_first=True).on((3, 2, 4)),
    Call("TransformerDecoderLayer", 4, 2, 6, 0.0).on((3, 2, 4), (5, 2, 4), memory_mask=HIDDEN),
    Call("Transformer", 4, 2, 2, 1, 6, 0.0, batch_first=True).on(
        (2, 5, 4), (2, 3, 4), src_key_padding_mask=PADDING
    ),
    Call("CosineEmbeddingLoss", 0.1).on((4, 3), (4, 3), SIGNS),
    Call("HingeEmbeddingLoss").on((4,), SIGNS),
    Call("MarginRankingLoss", 0.5).on((4,), (4,), SIGNS),
    Call("SoftMarginLoss").on((4,), SIGNS),
    Call("MultiMarginLoss", 2).on((6, 5), LABELS),
    Call("MultiLabelSoftMarginLoss").on((4, 3), UNIT[0]),
    Call("GaussianNLLLoss").on((4, 3), (4, 3), UNIT[0]),
    Call("PoissonNLLLoss").on((4, 3), UNIT[0]),
    Call("TripletMarginLoss", swap=True).on((4, 3), (4, 3), (4, 3)),
    Call("TripletMarginWithDistanceLoss").on((4, 3), (4, 3), (4, 3)),
]


def close(ours, theirs, tolerance=1e-7):
    ours, theirs = leaves(ours), leaves(theirs)
    assert len(ours) == len(theirs)
    for a, b in zip(ours, theirs, strict=True):
        assert (a.shape, str(a.dtype)) == (tuple(b.shape), str(b.dtype).removeprefix("torch."))
        np.testing.assert_allclose(a.numpy(), b.detach().numpy(), rtol=tolerance, atol=tolerance)


def is_float(x):
    return "float" in str(getattr(x, "dtype", ""))


def our_pass(layer, args, kwargs):
    """The outputs, the gradients for the parameters and the inputs, and the state after."""

    def run(layer, *floats):
        source = iter(floats)
        out = layer(*slope.tree_map(lambda x: next(source) if is_float(x) else x, args), **kwargs)
        return score(out), out

    floats = [x for x in leaves(args) if is_float(x)]
    total, pull, out = slope.vjp(run, layer, *floats, has_aux=True)
    grads, *of_inputs = pull(slope.ones_like(total))
    return out, list(grads.parameters()), of_inputs, list(layer.state_dict().values())


def their_pass(layer, args, kwargs):
    floats = [x.requires_grad_() for x in leaves(args) if is_float(x)]
    out = layer(*args, **kwargs)
    grads = torch.autograd.grad(score(out), [*layer.parameters(), *floats])
    return out, grads, list(layer.state_dict().values())


def test_every_layer_has_a_case():
    containers = {
        "Module",
        "ModuleDict",
        "ModuleList",
        "ParameterDict",
        "ParameterList",
        "Sequential",
    }
    layers = {name for name in nn.__all__ if isinstance(getattr(nn, name), type)}
    # Their own tests are in test_porting.py.
    others = {"Buffer", "CTCLoss", "Parameter", "TransformerDecoder", "TransformerEncoder"}
    others.add("QuantizedWeight")
    assert layers - containers - others == {case.name for case in LAYERS}


@pytest.mark.parametrize("case", LAYERS, ids=repr)
def test_outputs_and_gradients(case):
    ours, theirs, inputs = case.build("float64")
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert [name for name, _ in ours.named_buffers()] == [
        name for name, _ in theirs.named_buffers()
    ]
    with slope.use_backend("numpy"):
        found = our_pass(ours, *converted(inputs, slope.tensor))
    close(found, their_pass(theirs, *converted(inputs, torch.tensor)))


@pytest.mark.parametrize("case", LAYERS, ids=repr)
def test_twenty_steps(case):
    """The layer and its first input are both trained, so that layers without weights count too."""
    ours, theirs, ((first, *rest), kwargs) = case.build("float64")
    (our_rest, our_kwargs), x = converted((rest, kwargs), slope.tensor), slope.tensor(first)
    their_rest, their_kwargs = converted((rest, kwargs), torch.tensor)
    their_x = torch.tensor(first, requires_grad=is_float(first))
    their_opt = torch.optim.SGD([*theirs.parameters(), their_x], 0.02, momentum=0.5)
    trained = ours, x
    opt = optim.SGD(trained, 0.02, momentum=0.5)

    @slope.jit(backend="numpy")
    def step(trained, opt):
        return opt(
            trained, slope.grad(lambda t: score(t[0](t[1], *our_rest, **our_kwargs)))(trained)
        )

    for _ in range(20):
        trained, opt = step(trained, opt)
        their_opt.zero_grad()
        score(theirs(their_x, *their_rest, **their_kwargs)).backward()
        their_opt.step()
    close((trained[0].state_dict(), trained[1]), (dict(theirs.state_dict()), their_x), 1e-6)


def compiled_together(cases):
    built = [case.build("float32") for case in cases]
    given = [(ours, *converted(inputs, slope.tensor)) for ours, _, inputs in built]
    found = slope.jit(lambda given: [our_pass(*each) for each in given])(given)
    for case, ours, (_, theirs, inputs) in zip(cases, found, built, strict=True):
        try:
            close(ours, their_pass(theirs, *converted(inputs, torch.tensor)), 2e-4)
        except AssertionError as error:
            raise AssertionError(f"{case}: {error}") from None


@pytest.mark.sweep
@pytest.mark.parametrize("part", range(10))
def test_every_layer_compiled(backend, part):
    compiled_together(LAYERS[part::10])


@pytest.mark.parametrize(
    "names",
    [
        "Conv2d BatchNorm2d MaxPool1d",
        "Embedding LayerNorm MultiheadAttention CrossEntropyLoss",
        "LSTM",
    ],
)
def test_main_layers_compiled(backend, names):
    compiled_together(
        [next(case for case in LAYERS if case.name == name) for name in names.split()]
    )


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Linear", (300, 200)),
        ("Embedding", (200, 100, 3)),
        ("Conv2d", (40, 200, 3, 1, 0, 1, 2)),
        ("ConvTranspose2d", (40, 200, 3)),
        ("MultiheadAttention", (200, 2, 0.0, True, True)),
        ("LSTM", (50, 100)),
        ("GRUCell", (50, 100)),
        ("BatchNorm2d", (4,)),
        ("LayerNorm", (4,)),
        ("PReLU", (4,)),
    ],
)
def test_initial_weights_have_torchs_distribution(name, args):
    slope.manual_seed(0)
    torch.manual_seed(0)
    ours, theirs = (
        getattr(nn, name)(*args).state_dict(),
        getattr(torch.nn, name)(*args).state_dict(),
    )
    for key, expected in theirs.items():
        a, b = ours[key].numpy().ravel(), expected.numpy().ravel()
        slack = 6 * b.std() / math.sqrt(b.size)
        np.testing.assert_allclose(
            *(np.quantile(x, [0.1, 0.3, 0.5, 0.9]) for x in (a, b)), atol=2 * slack
        )
        assert (a == 0).sum() == (b == 0).sum()


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "relu"}),
        ("kaiming_uniform_", {"a": 2.0}),
        ("xavier_normal_", {"gain": 3.0}),
        ("xavier_uniform_", {}),
        ("normal_", {"mean": 1.0, "std": 0.1}),
        ("uniform_", {"a": -3.0, "b": 1.0}),
    ],
)
def test_initialisers(name, kwargs):
    slope.manual_seed(0)
    torch.manual_seed(0)
    ours, theirs = slope.zeros(300, 40, 3), torch.zeros(300, 40, 3)
    getattr(nn.init, name)(ours, **kwargs)
    getattr(torch.nn.init, name)(theirs, **kwargs)
    quantiles = (np.quantile(x.numpy(), [0.05, 0.3, 0.5, 0.95]) for x in (ours, theirs))
    np.testing.assert_allclose(*quantiles, atol=0.06 * theirs.std().item())


@pytest.mark.parametrize(
    ("heads", "options"),
    [
        (4, {}),
        (4, {"is_causal": True, "scale": 0.3}),
        (4, {"attn_mask": ~HIDDEN}),
        (2, {"attn_mask": RNG.standard_normal((2, 4, 3, 5)), "enable_gqa": True}),
        (1, {"is_causal": True, "enable_gqa": True}),
    ],
)
def test_scaled_dot_product_attention(heads, options):
    rng = np.random.default_rng(1)
    qkv = [rng.standard_normal(s) for s in [(2, 4, 3, 6), (2, heads, 5, 6), (2, heads, 5, 2)]]
    theirs = [torch.tensor(x, requires_grad=True) for x in qkv]
    expected = torch.nn.functional.scaled_dot_product_attention(
        *theirs, **converted(options, torch.tensor)
    )
    run = lambda qkv: F.scaled_dot_product_attention(*qkv, **converted(options, slope.tensor))
    close(run(qkv), expected)
    close(
        slope.grad(lambda qkv: score(run(qkv)))(qkv), torch.autograd.grad(score(expected), theirs)
    )


@pytest.mark.parametrize(("queries", "keys"), [(515, 515), (1030, 300), (770, 900)])
def test_long_causal_attention_leaves_out_blocks(queries, keys):
    rng = np.random.default_rng(1)
    qkv = [rng.standard_normal(s) for s in [(1, 2, queries, 4), (1, 1, keys, 4), (1, 1, keys, 3)]]
    theirs, options = [torch.tensor(x, requires_grad=True) for x in qkv], {"enable_gqa": True}
    expected = torch.nn.functional.scaled_dot_product_attention(*theirs, is_causal=True, **options)
    run = lambda qkv: F.scaled_dot_product_attention(*qkv, is_causal=True, **options)
    close(run(qkv), expected)
    close(
        slope.grad(lambda qkv: score(run(qkv)))(qkv), torch.autograd.grad(score(expected), theirs)
    )
    equations = slope.jit(run).lower(qkv).program.equations
    scores = [eq.outputs[0] for eq in equations if eq.primitive.name == "exp"]
    assert sum(math.prod(x.shape) for x in scores) < 2 * queries * keys


def test_a_query_that_sees_no_key_gives_zeros_and_finite_gradients(mode):
    seen = slope.tensor([[True, True], [False, False]])

    def run(q, k, v, mask):
        attend = lambda *qkv: F.scaled_dot_product_attention(*qkv, mask)[:, 0]
        return attend(q, k, v), slope.grad(lambda *qkv: attend(*qkv).sum(), (0, 1, 2))(q, k, v)

    both = mode(
        lambda *qkv: [run(*qkv, mask) for mask in (seen, slope.where(seen, 0.0, -math.inf))]
    )
    for out, (dq, dk, dv) in both(
        slope.zeros(2, 1), slope.zeros(2, 1), slope.tensor([[2.0], [4.0]])
    ):
        assert (out.tolist(), dv.tolist()) == ([3, 0], [[0.5], [0.5]])
        assert dq.tolist() == dk.tolist() == [[0], [0]]


def test_self_attention_and_the_causal_flag():
    ours, theirs, _ = Call("MultiheadAttention", 8, 2).on().build("float64")
    x, hidden = torch.randn(4, 2, 8).double(), torch.ones(4, 4).triu(1).bool()
    y = slope.tensor(x)
    close(ours(y, y, y, is_causal=True), theirs(x, x, x, attn_mask=hidden))


def test_conv_transpose_to_a_chosen_size():
    ours, theirs, ((x,), _) = Call("ConvTranspose2d", 2, 2, 3, 3).on((1, 2, 4, 3)).build("float64")
    close(ours(slope.tensor(x), (14, 10)), theirs(torch.tensor(x), (14, 10)))
    with pytest.raises(ShapeError, match=r"at least \[12, 9\]"):
        ours(slope.tensor(x), (15, 10))


def test_dropout_draws_afresh_and_keeps_the_mean(mode):
    slope.manual_seed(0)
    run = mode(lambda x: (nn.Dropout(0.25)(x), nn.Dropout2d(0.5)(x)))
    (first, channels), (second, _) = (run(slope.ones(20, 50, 4, 4)) for _ in range(2))
    np.testing.assert_allclose(np.unique(first.numpy()), [0, 4 / 3], rtol=1e-6)
    assert abs(first.mean().item() - 1) < 0.02
    assert (first != second).any()
    assert (channels.amin((2, 3)) == channels.amax((2, 3))).all()
    assert abs(channels.mean().item() - 1) < 0.1


def test_functional_batch_norm_updates_its_statistics_in_place():
    x = np.random.default_rng(2).standard_normal((5, 3))
    ours, theirs = (
        [make(np.full(3, v)) for v in (0.5, 2.0)] for make in (slope.tensor, torch.tensor)
    )
    expected = torch.nn.functional.batch_norm(torch.tensor(x), *theirs, training=True)
    close([F.batch_norm(x, *ours, training=True), *ours], [expected, *theirs])


def test_normalize():
    x = np.array([[3.0, -4.0], [0.0, 0.0]])
    close(F.normalize(x), torch.nn.functional.normalize(torch.tensor(x)))


def test_losses_at_their_edges():
    p, y = np.array([0.0, 1.0, 0.0, 1.0, 1e-20]), np.array([0.0, 1.0, 1.0, 0.0, 1.0])
    theirs = torch.tensor(p, requires_grad=True)
    expected = torch.nn.functional.binary_cross_entropy(theirs, torch.tensor(y))
    value, grad = slope.value_and_grad(F.binary_cross_entropy)(p, y)
    close(value, expected)
    close(grad[2:], torch.autograd.grad(expected, theirs)[0][2:])
    assert grad.isfinite().all()

    masked = slope.tensor([[0.0, -math.inf, 0.0]])
    value, grad = slope.value_and_grad(F.cross_entropy)(masked, [0])
    assert (value.item(), grad.tolist()) == (pytest.approx(math.log(2)), [[-0.5, 0, 0.5]])
    value, grad = slope.value_and_grad(F.cross_entropy)(masked, [-100])
    assert math.isnan(value.item())
    assert grad.tolist() == [[0, 0, 0]]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_layers_compute_in_float32(dtype):
    x = (300 + 8 * torch.randn(4, 64, generator=torch.manual_seed(0))).to(getattr(torch, dtype))
    for name in ("LayerNorm", "RMSNorm", "BatchNorm1d"):
        found = getattr(nn, name)(64).to(dtype)(slope.from_dlpack(x))
        assert str(found.dtype) == dtype
        close(found.float(), getattr(torch.nn, name)(64)(x.float()), 2**-8)


@pytest.mark.parametrize("setting", [0.0, 0.5, 1.0])
def test_float_settings_may_be_traced(setting):
    def run(x, s):
        losses = F.smooth_l1_loss(x, 2 * x, beta=s), F.huber_loss(x, 2 * x, delta=s + 1)
        return (
            *losses,
            F.cross_entropy(x, 1, label_smoothing=s),
            F.hardtanh(x, -s, s),
            F.dropout(x, s),
        )

    x = slope.linspace(-2, 2, 9)
    results = [slope.manual_seed(0) or fn(x, setting) for fn in (run, slope.jit(run, "numpy"))]
    for a, b in zip(*results, strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=1e-6)


def test_a_dynamic_batch_size():
    model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.Flatten(), nn.Linear(12, 3))
    twin = slope.tree_map(lambda x: x, model)
    loss = lambda model, x, y: F.cross_entropy(model(x), y)
    run = slope.jit(loss, "numpy", dynamic_dims={"x": {0: "n"}, "y": {0: "n"}})
    for n in (2, 5):
        x, y = slope.randn(n, 2, 5), slope.randint(3, (n,))
        assert run(model, x, y).item() == pytest.approx(loss(twin, x, y).item(), rel=1e-5)
    assert slope.allclose(model[1].running_var, twin[1].running_var)


X = slope.zeros


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nn.Linear(3, 2)(X(2, 4)), ShapeError, "in_features"),
        (lambda: nn.Embedding(3, 2)(slope.tensor([-1])), IndexError, "-1 is out of range"),
        (lambda: nn.Embedding(3, 2)(X(2)), DTypeError, "integers"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), ValueError, "must divide"),
        (lambda: nn.Conv2d(3, 4, 3)(X(5, 5)), ShapeError, "2 more dim"),
        (lambda: nn.BatchNorm1d(3)(X(1, 3)), ShapeError, "more than one value"),
        (lambda: nn.BatchNorm2d(3)(X(2, 4, 4, 3)), ShapeError, "channels"),
        (lambda: nn.BatchNorm2d(3)(X(2, 3)), ShapeError, "4 dims"),
        (lambda: nn.LayerNorm(3)(X(3, 2)), ShapeError, r"end in \(3,\)"),
        (lambda: nn.GroupNorm(2, 3), ValueError, "divide"),
        (lambda: nn.Dropout(1.5), ValueError, "from 0 to 1"),
        (lambda: nn.MultiheadAttention(5, 2), ValueError, "multiple"),
        (lambda: nn.MultiheadAttention(2, 1)(*[X(3, 4, 2)] * 3, X(3, 4)), ShapeError, r"\(4, 3\)"),
        (lambda: nn.LSTM(2, 3)(X(4, 1, 2), X(1, 1, 3)), ShapeError, "the state must be"),
        (lambda: F.cross_entropy(X(2, 3), [0, 3]), IndexError, "3 is out of range"),
        (lambda: F.cross_entropy(X(2, 3), [0, 1], X(2)), ShapeError, "3 classes"),
        (lambda: F.cross_entropy(X(2, 3), X(2)), DTypeError, "integers"),
        (lambda: F.mse_loss(X(4, 1), X(4)), ShapeError, "Reshape"),
        (lambda: F.mse_loss(X(4), X(4), reduction="avg"), ValueError, "'mean'"),
        (lambda: F.binary_cross_entropy(X(2) + 2, X(2)), ValueError, "with_logits"),
        (lambda: F.scaled_dot_product_attention(X(3, 2), X(4, 2), X(5, 2)), ShapeError, "keys"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("case", LAYERS, ids=repr)
def test_batched_over_a_named_dim(case):
    dims = pytest.importorskip("slope_dims").dims
    layer, _, inputs = case.build("float64")
    (first, *rest), kwargs = converted(inputs, slope.tensor)
    batch, b = slope.stack([first, first.flip(-1)]), dims(1)
    with slope.use_backend("numpy"):
        expected = [leaves(layer.eval()(x, *rest, **kwargs)) for x in batch]
        found = layer(batch[b], *rest, **kwargs)
    found = slope.tree_map(lambda x: x.order(b), found, is_leaf=lambda x: hasattr(x, "order"))
    for ours, *each in zip(leaves(found), *expected, strict=True):
        np.testing.assert_allclose(ours.numpy(), slope.stack(each).numpy(), rtol=1e-9, atol=1e-12)


def elementwise_pass(ours, x):
    return ours(x), slope.grad(lambda x: ours(x).sum())(x)


def test_tails_keep_their_relative_accuracy(mode):
    """Torch's own binary loss cancels here, so the oracle is its definition in float64."""

    def binary(y, pos_weight=None):
        def ours(x):
            options = {"reduction": "none", "pos_weight": pos_weight}
            return F.binary_cross_entropy_with_logits(x, y, **options)

        log = torch.nn.functional.logsigmoid
        return ours, lambda x: (y - 1) * log(-x) - y * (pos_weight or 1) * log(x)

    pairs = [binary(0.0), binary(1.0), binary(0.25), binary(0.0, 3.0), binary(1.0, 3.0)]
    for name in "softplus", "logsigmoid", "silu", "mish", "elu":
        pairs.append((getattr(F, name), getattr(torch.nn.functional, name)))
    points = [-80.0, -40, -20, -10, -1e-4, 0, 1e-4, 10, 19, 40, 80]
    found = mode(lambda x: [elementwise_pass(ours, x) for ours, _ in pairs])(slope.tensor(points))
    for got, (_, theirs) in zip(found, pairs, strict=True):
        x = torch.tensor(points, dtype=torch.float64, requires_grad=True)
        expected = theirs(x).detach(), *torch.autograd.grad(theirs(x).sum(), x)
        for a, b in zip(got, expected, strict=True):
            np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=2e-5)


def test_gradients_of_losses_at_their_edges(mode):
    chances, targets = [0.0, 1, 0, 1, 0, 1e-20, 1e-10, 0.5], [0.0, 1, 1, 0, 0.5, 0, 0, 1]
    gaps = [-math.inf, math.inf, 0.5, math.nan]

    def losses(functional, make):
        none = {"reduction": "none"}
        return [
            (lambda x: functional.binary_cross_entropy(x, make(targets), **none), chances),
            (lambda x: functional.huber_loss(x, make([0.0] * 4), **none), gaps),
            (lambda x: functional.smooth_l1_loss(x, make([0.0] * 4), **none), gaps),
        ]

    ours, theirs = losses(F, slope.tensor), losses(torch.nn.functional, torch.tensor)
    run = mode(lambda xs: [elementwise_pass(f, x) for (f, _), x in zip(ours, xs, strict=True)])
    for got, (f, points) in zip(run([slope.tensor(x) for _, x in ours]), theirs, strict=True):
        x = torch.tensor(points, requires_grad=True)
        np.testing.assert_allclose(got[0].numpy(), f(x).detach().numpy(), rtol=1e-5)
        np.testing.assert_allclose(got[1].numpy(), torch.autograd.grad(f(x).sum(), x)[0], rtol=1e-5)


def test_what_has_no_share_in_a_loss_may_be_infinite(mode):
    """The oracle is torch without the ignored rows, or without the impossible class."""
    inf, labels = math.inf, [0, -100, -100, -100]
    odd_rows = [[1.0, 2], [-inf, -inf], [math.nan, 0], [inf, 0]]

    def run(rows, logits, no_smoothing):
        return [
            slope.value_and_grad(f)(x)
            for f, x in [
                (lambda x: F.cross_entropy(x, labels), rows),
                (lambda x: F.cross_entropy(x, labels, label_smoothing=0.1), rows),
                (lambda x: F.cross_entropy(x, [0], label_smoothing=no_smoothing), logits),
                (lambda x: F.cross_entropy(x, [[1.0, 0, 0]]), logits),
                (lambda x: F.kl_div(x.log_softmax(1), [[1.0, 0, 0]], reduction="sum"), logits),
                (lambda x: F.binary_cross_entropy_with_logits(x[0, 2], 0.0), logits),
            ]
        ]

    def theirs(shape, **options):
        x = torch.tensor([[1.0, 2]], requires_grad=True)
        loss = torch.nn.functional.cross_entropy(x, torch.tensor([0]), **options)
        gradient = torch.zeros(shape)
        gradient[:1, :2] = torch.autograd.grad(loss, x)[0]
        return loss, gradient

    expected = [theirs((4, 2)), theirs((4, 2), label_smoothing=0.1), *[theirs((1, 3))] * 3]
    expected.append((torch.zeros(()), torch.zeros(1, 3)))
    close(mode(run)(slope.tensor(odd_rows), slope.tensor([[1, 2, -inf]]), 0.0), expected, 1e-6)


def emptied(case):
    """The layer's case with a batch of no examples, or None if it has no batch to empty."""
    ours, theirs, (args, kwargs) = case.build("float32")
    batch = int(case.name in ("LSTM", "GRU", "RNN", "MultiheadAttention"))
    if (
        kwargs
        or case.kwargs.get("batch_first")
        or case.kwargs.get("track_running_stats")  # torch's instance norm makes them NaN
        or case.name == "PixelUnshuffle"  # torch's leaves an empty tensor's shape as it is
        or case.name in ("MultiMarginLoss", "MultiLabelMarginLoss")  # torch's give stray memory
        or not all(np.ndim(x) > batch for x in leaves(args))
    ):
        return None
    args = slope.tree_map(lambda x: np.take(x, [], batch), args)
    try:
        with torch.no_grad():
            copy.deepcopy(theirs)(*converted(args, torch.tensor))
    except (RuntimeError, ValueError, IndexError):  # as where the first dim is the channels
        return None
    return ours, theirs, args


def check_empty_batches(cases, mode):
    def total(out):
        return sum(x.sum() for x in leaves(out))

    def run(layers, inputs):
        pairs = list(zip(layers, inputs, strict=True))
        step = slope.grad(lambda layer, args: (total(out := layer(*args)), out), has_aux=True)
        return [step(*pair) for pair in pairs]

    built = [(case, *found) for case in cases if (found := emptied(case))]
    results = mode(run)([x[1] for x in built], [converted(x[3], slope.tensor) for x in built])
    for (case, ours, theirs, args), (grads, out) in zip(built, results, strict=True):
        expected = theirs(*converted(args, torch.tensor))
        weights = list(theirs.parameters())
        wanted = torch.autograd.grad(total(expected), weights) if weights else []
        try:
            close((out, list(grads.parameters())), (expected, wanted))
            close(list(ours.state_dict().values()), list(theirs.state_dict().values()))
        except AssertionError as error:
            raise AssertionError(f"{case}: {error}") from None
    return len(built)


def test_every_layer_takes_an_empty_batch():
    with slope.use_backend("numpy"):
        assert check_empty_batches(LAYERS, lambda fn: fn) > 60


def test_norms_take_an_empty_batch_compiled(backend):
    assert check_empty_batches([case for case in LAYERS if "Norm" in case.name], slope.jit) > 8
