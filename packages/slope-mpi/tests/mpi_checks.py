"""Checks that every rank runs together. Each makes all ranks' inputs, and NumPy is the oracle."""

import ml_dtypes
import numpy as np
import pytest

import slope
import slope_mpi as mpi
from slope import nn, optim
from slope.errors import DTypeError, ShapeError, TransformError
from slope.testing import assert_close
from slope_mpi import _collectives
from slope_numpy import ALIGNMENT

RANK, SIZE = mpi.rank(), mpi.world_size()
FLOATS = ["float16", ml_dtypes.bfloat16, "float32", "float64", "complex64", "complex128"]
INTS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


def arrays(rank, dtypes):
    rng = np.random.default_rng(rank)
    made = [
        (rng.integers(0, 200, shape) * (1 + 2j if "complex" in str(dtype) else 1)).astype(dtype)
        for dtype in dtypes
        for shape in ((), (0, 3), (5, 7), (3,))
    ]
    return [np.asarray(x).T for x in made]


def tensors(rank, dtypes):
    return [slope.tensor(x.T).permute(*reversed(range(x.ndim))) for x in arrays(rank, dtypes)]


def everyones(dtypes):
    return [np.stack(row) for row in zip(*(arrays(r, dtypes) for r in range(SIZE)), strict=True)]


def same(got, wanted):
    for a, b in zip(got, wanted, strict=True):
        assert (a.numpy().dtype, a.shape, a.tolist()) == (b.dtype, b.shape, b.tolist())


def check_every_dtype_and_layout():
    every = [*FLOATS, *INTS, "bool"]
    for piece in (48, _collectives.PIECE):
        _collectives.PIECE = piece
        same(mpi.broadcast(tensors(RANK, every), SIZE - 1), arrays(SIZE - 1, every))
        same(mpi.all_gather(tensors(RANK, every)), everyones(every))
        # These sums are exact in a wide type. Halves are then rounded once, and integers wrap.
        sums = [x.astype(complex if x.dtype.kind == "c" else int).sum(0) for x in everyones(every)]
        kinds = [x.dtype if x.dtype != bool else np.int64 for x in everyones(every)]
        totals = mpi.all_reduce(tensors(RANK, every))
        same(totals, [np.asarray(x).astype(kind) for x, kind in zip(sums, kinds, strict=True)])
    totals = mpi.all_reduce([slope.ones(3)] * 3)
    assert all(x.numpy().ctypes.data % ALIGNMENT == 0 for x in totals)


def check_means():
    for weight, weights in (None, None), (RANK + 1, np.arange(SIZE) + 1):
        means = mpi.all_reduce(tensors(RANK, FLOATS), "mean", weight=weight)
        for mean, x in zip(means, everyones(FLOATS), strict=True):
            wanted = (x.astype(complex).T @ (np.ones(SIZE) if weight is None else weights)).T
            wanted /= SIZE if weight is None else weights.sum()
            assert mean.numpy().dtype == x.dtype
            rtol = float(ml_dtypes.finfo(x.dtype).eps) * (0.51 if x.itemsize == 2 else 4)
            np.testing.assert_allclose(mean.numpy().astype(complex), wanted, rtol)
    mine = slope.tensor(np.nan if RANK else 5.0)
    assert mpi.all_reduce(mine, "mean", weight=RANK == 0).item() == 5
    assert mpi.all_reduce(slope.tensor(60000.0).half(), "mean").item() == 60000
    assert mpi.all_reduce(slope.tensor(2**60 + 1), "mean").item() == 2**60 + 1
    noisy = mpi.all_reduce(np.random.default_rng(RANK).normal(size=100_000), "mean")
    assert (mpi.all_gather(noisy) == noisy).all()  # so the ranks' weights never drift apart


def check_leaves_keep_their_kind():
    given = np.full(2, RANK, ">i4")
    tree = {"step": RANK, "lr": 0.1, "done": RANK == 0, "array": given, "none": None}
    got = mpi.broadcast(tree)
    got["array"] += 1
    assert (got.pop("array").tolist(), given.tolist()) == ([1, 1], [RANK, RANK])
    assert repr(got) == "{'step': 0, 'lr': 0.1, 'done': True, 'none': None}"
    assert mpi.all_reduce(RANK, "mean") == pytest.approx((SIZE - 1) / 2)
    assert mpi.all_gather(RANK).tolist() == list(range(SIZE))
    assert mpi.all_reduce([]) == mpi.all_gather([]) == mpi.broadcast([]) == []


def check_modules_and_optimisers():
    def make(seed):
        slope.manual_seed(seed)
        model = nn.Sequential(nn.Embedding(5, 3), nn.BatchNorm1d(3), nn.Linear(3, 5, bias=False))
        model[2].weight = model[0].weight
        return model, optim.Adam(model, lr=0.1 + seed)

    model, opt = mpi.broadcast(make(RANK))
    assert_close(model.state_dict(), make(0)[0].state_dict())
    assert model[2].weight is model[0].weight
    assert opt.lr == pytest.approx(0.1)
    grads = slope.grad(lambda m: m(slope.arange(4)).square().sum())(model)
    assert_close(opt(model, mpi.all_reduce(grads, "mean"))[0], opt(model, grads)[0])


def check_a_tree_is_one_message_for_each_dtype():
    if SIZE == 1:
        return
    comm, calls = _collectives.world.comm, []

    class Counting:
        def __getattr__(self, name):
            calls.append(name)
            return getattr(comm, name)

    _collectives.world.comm = Counting()
    mpi.all_reduce([slope.ones(9), slope.ones(2, dtype=slope.float64)] * 50)
    _collectives.world.comm = comm
    assert calls == ["Allgather", "Allreduce", "Allreduce"]


def check_shards_cover_the_data_once():
    for count in (0, 1, 7, 12):
        data = {"x": slope.arange(count * 2).reshape(count, 2), "y": np.arange(count)}
        mine = mpi.shard(data)
        assert len(mine["y"]) in (count // SIZE, -(-count // SIZE))
        assert_close(mpi.all_gather(mine, concatenate=True), data)
    orders = {}
    for seed in (None, 0, 1):
        whole = []
        for batch, count in mpi.batches(data, 11, seed=seed):
            assert batch["x"][:, 0].tolist() == (2 * batch["y"]).tolist()
            assert count == len(batch["y"])
            whole.append(mpi.all_gather(batch["y"], concatenate=True).tolist())
        assert list(map(len, whole)) == [11, 1]
        orders[seed] = whole[0] + whole[1]
    assert orders[None] == sorted(orders[0]) == sorted(orders[1]) == list(range(12))
    assert (
        orders[0] == [9, 2, 7, 4, 5, 11, 0, 3, 6, 10, 8, 1] != orders[1]
    )  # on any number of ranks


def check_each_rank_has_a_stream():
    draws = []
    for seed in (0, 1, 2, 0):
        mpi.manual_seed(seed)
        draws.append(mpi.all_gather(slope.rand(dtype=slope.float64)).tolist())
    assert draws[0] == draws[3]
    assert len(np.unique(draws)) == 3 * SIZE
    slope.manual_seed(0)
    assert draws[0][0] == slope.rand(dtype=slope.float64).item()


def check_bad_arguments():
    x = slope.ones(2)
    for error, message, call in [
        (ValueError, "'sum' or 'mean'", lambda: mpi.all_reduce(x, "max")),
        (ValueError, "only a mean", lambda: mpi.all_reduce(x, weight=2)),
        (ValueError, "not all 0", lambda: mpi.all_reduce(x, "mean", weight=0)),
        (ValueError, "not negative", lambda: mpi.all_reduce(x, "mean", weight=9 * RANK - 1)),
        (ValueError, "finite", lambda: mpi.all_reduce(x, "mean", weight=RANK or np.nan)),
        (ValueError, "root must be", lambda: mpi.broadcast(x, SIZE)),
        (ValueError, "at least 1", lambda: mpi.batches(x, 0)),
        (DTypeError, "cannot send the leaf 'text'", lambda: mpi.broadcast(["text"])),
        (DTypeError, "64 bits", lambda: mpi.broadcast(2**70)),
        (ShapeError, "0-d", lambda: mpi.all_gather(1.0, concatenate=True)),
        (ShapeError, "one first dim", lambda: mpi.shard((x, slope.ones(3)))),
        (ShapeError, "np.arange", lambda: mpi.shard(["a.png", "b.png"])),
        (TransformError, "inside jit", lambda: slope.jit(lambda: mpi.all_reduce(x))()),
        (TransformError, "inside jit", lambda: slope.grad(mpi.all_reduce)(1.0)),
    ]:
        with pytest.raises(error, match=message):
            call()


def check_every_rank_hears_of_a_disagreement():
    if SIZE == 1:
        return
    odd, x = RANK == SIZE - 1, slope.ones(2)
    for message, call in [
        (
            rf"float32\[2, 3\] as leaf 1 \('w'\), but rank {SIZE - 1} has float32\[3, 2\]",
            lambda: mpi.all_reduce({"b": x, "w": slope.ones((3, 2) if odd else (2, 3))}),
        ),
        ("float32.*int32", lambda: mpi.broadcast(x.int() if odd else x)),
        ("'a'=.*'b'=.*'b'=.*'a'=", lambda: mpi.all_reduce(dict.fromkeys("ba" if odd else "ab", x))),
        (r"has \.\.\..{,99}\*\), but", lambda: mpi.all_gather([x] * (500 + odd))),
        (r"\[\*, 1\]", lambda: mpi.all_gather(slope.ones(RANK, 1 + odd), concatenate=True)),
        ("'sum'.*'mean'", lambda: mpi.all_reduce(x, "mean" if odd else "sum")),
        ("with a weight", lambda: mpi.all_reduce(x, "mean", weight=3 if odd else None)),
        ("root=0.*root=1", lambda: mpi.broadcast(x, odd)),
        ("call of broadcast.*call of barrier", lambda: mpi.barrier() if odd else mpi.broadcast(x)),
        ("seed=0.*seed=1", lambda: mpi.batches(x, 2, seed=int(odd))),
        ("2 examples.*3 examples", lambda: mpi.shard(slope.ones(2 + odd))),
    ]:
        with pytest.raises(mpi.RankError, match=message):
            call()
    with pytest.raises(DTypeError, match="Cast it to a float"):
        mpi.all_reduce(slope.tensor(RANK), "mean")
    assert mpi.all_reduce(1) == SIZE  # the job goes on


def check_a_float_that_passed_through_jit_keeps_its_bits():
    rate = slope.jit(lambda rate: rate, "numpy")(0.01)
    sent = mpi.broadcast(rate)
    assert (type(sent), sent.item()) == (type(rate), 0.01)
