"""Reading, `.at[...]` and assignment, against NumPy on random indices."""

import tracemalloc

import numpy as np
import pytest

import slope
from slope.errors import DTypeError, ShapeError, TracedValueError

COMBINE = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}
MODES = ["set", *COMBINE]


def random_slice(rng, size):
    def bound():
        return None if rng.random() < 0.4 else int(rng.integers(-size - 2, size + 3))

    return slice(bound(), bound(), rng.choice([None, None, 1, 2, 3, -1, -2, 10**30]))


def random_index(rng, shape):
    """An index that usually fits the shape. Now and then NumPy refuses it."""
    common = [(), (2,), (3,), (2, 1), (2, 3), (1,), (0,)][rng.integers(7)]
    dots = rng.integers(len(shape) + 1) if rng.random() < 0.4 else None
    entries, axis = [], 0
    while True:
        if axis == dots:
            entries.append(...)
            axis, dots = int(rng.integers(axis, len(shape) + 1)), -1
        if rng.random() < 0.2:
            entries.append([None, None, None, True, np.True_, False][rng.integers(6)])
        if axis == len(shape) or (dots is None and rng.random() < 0.1):
            break
        size, kind, width = shape[axis], rng.random(), 1
        reach = size + (size == 0 or rng.random() < 0.02)
        if kind < 0.4:
            entries.append(random_slice(rng, size))
        elif kind < 0.6:
            entries.append([int, np.int32][rng.integers(2)](rng.integers(-reach, reach)))
        elif kind < 0.88:
            own = [1 if rng.random() < 0.2 else n for n in common[rng.integers(2) :]]
            at = np.asarray(rng.integers(-reach, reach, own), rng.choice(["int64", "int8"]))
            entries.append(at.tolist() if rng.random() < 0.3 else at)
        else:
            width = int(rng.integers(1, len(shape) - axis + 1))
            mask = rng.random(shape[axis : axis + width]) < 0.6
            entries.append(mask.tolist() if mask.size and rng.random() < 0.3 else mask)
        axis += width
        if dots is not None and 0 <= dots < axis:
            dots = axis
    return entries[0] if len(entries) == 1 and rng.random() < 0.5 else tuple(entries)


def with_tensors(index, masks=True):
    if isinstance(index, tuple):
        return tuple(with_tensors(entry, masks) for entry in index)
    convert = isinstance(index, np.ndarray) and (masks or index.dtype != bool)
    return slope.tensor(index) if convert else index


def cases(seed, count, valid=True):
    """Arrays with an index, and the flat position of each element that it picks or else None."""
    rng = np.random.default_rng(seed)
    while count:
        shape = tuple(rng.choice([0, 1, 2, 3, 5], rng.integers(5), p=[0.04, 0.16, 0.3, 0.3, 0.2]))
        x, index = np.asarray(rng.normal(size=shape)), random_index(rng, tuple(map(int, shape)))
        try:
            picked = np.asarray(np.arange(x.size).reshape(shape)[index])
        except (IndexError, DeprecationWarning):
            picked = None
        if (picked is not None) == valid and (picked is None or in_range(x, index)):
            count -= 1
            yield rng, x, index, picked


def in_range(x, index):
    """NumPy skips the bounds of arrays that broadcast to nothing; Slope checks every index."""
    entries = list(index) if isinstance(index, tuple) else [index]
    arrays = [
        np.asarray(e) if isinstance(e, list | np.ndarray | bool | np.bool_) else None
        for e in entries
    ]
    for at in arrays:
        if at is not None and at.dtype.kind == "i":
            alone = [
                e if a is None or a is at else whole(a)
                for e, a in zip(entries, arrays, strict=True)
            ]
            try:
                x[tuple(part for e in alone for part in (e if isinstance(e, tuple) else [e]))]
            except IndexError:
                return False
    return True


def whole(entry):
    return (slice(None),) * (entry.ndim if entry.dtype == bool else 1)


def random_update(rng, shape):
    """Values that broadcast to the shape."""
    kept = shape[rng.integers(len(shape) + 1) :] if rng.random() < 0.5 else shape
    return np.asarray(rng.normal(size=[1 if rng.random() < 0.15 else n for n in kept]))


def written(x, picked, value, mode):
    out = x.flatten()
    for place, new in zip(picked.flat, np.broadcast_to(value, picked.shape).flat, strict=True):
        out[place] = new if mode == "set" else COMBINE[mode](out[place], new)
    return out.reshape(x.shape)


def update(index, mode):
    return lambda x, value: getattr(x.at[index], mode)(value)


def same(got, want, note):
    np.testing.assert_allclose(got.numpy(), want, 1e-12, 1e-12, err_msg=repr(note), strict=True)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.filterwarnings("ignore:indexing. an int counts")
def test_reading_and_its_gradient(seed):
    for rng, x, index, picked in cases(seed, 400):
        ours = with_tensors(index) if rng.random() < 0.5 else index
        out, pullback = slope.vjp(lambda x, ours=ours: x[ours], slope.tensor(x))
        same(out, np.asarray(x[index]), (x.shape, index))
        ct = np.asarray(rng.normal(size=picked.shape))
        same(pullback(ct)[0], written(np.zeros_like(x), picked, ct, "add"), (x.shape, index))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.filterwarnings("ignore:indexing. an int counts")
def test_updating_and_its_derivatives(mode):
    for rng, x, index, picked in cases(MODES.index(mode) + 10, 400):
        value, note = random_update(rng, picked.shape), (x.shape, index)
        fn = update(with_tensors(index) if rng.random() < 0.5 else index, mode)
        out, pullback = slope.vjp(fn, x, value)
        same(out, written(x, picked, value, mode), note)

        dx, dv, ct = (np.asarray(rng.normal(size=a.shape)) for a in (x, value, x))
        up, down = (written(x + h * dx, picked, value + h * dv, mode) for h in (1e-7, -1e-7))
        tangent = slope.jvp(fn, (x, value), (dx, dv))[1].numpy()
        np.testing.assert_allclose(tangent, (up - down) / 2e-7, 1e-5, 1e-6, err_msg=repr(note))
        gx, gv = pullback(ct)
        same((gx * dx).sum() + (gv * dv).sum(), np.sum(ct * tangent), note)


@pytest.mark.filterwarnings("ignore:indexing. an int counts")
def test_assignment():
    for rng, x, index, picked in cases(20, 600):
        value, ours = random_update(rng, picked.shape), slope.tensor(x)
        ours[with_tensors(index)] = value
        same(ours, written(x, picked, value, "set"), (x.shape, index))


def test_what_numpy_refuses_is_an_index_error():
    for _, x, index, _ in cases(30, 300, valid=False):
        with pytest.raises(IndexError, match=r"^indexing: "):
            slope.tensor(x)[index]
        with pytest.raises(IndexError, match=r"^indexing: "):
            slope.tensor(x).at[index].set(1.0)


@pytest.mark.filterwarnings("ignore:indexing. an int counts")
def test_under_vmap():
    for rng, x, index, picked in cases(40, 200):
        xs, value = np.stack([x, -x]), random_update(rng, picked.shape)
        same(
            slope.vmap(lambda x, index=index: x[index])(xs), np.stack([x[index], -x[index]]), index
        )
        want = np.stack([written(x, picked, v, "set") for v in (value, -value)])
        same(
            slope.vmap(update(index, "set"), (None, 0))(slope.tensor(x), np.stack([value, -value])),
            want,
            index,
        )


@pytest.mark.parametrize(
    "seed", [50, *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(51, 60))]
)
def test_compiled(seed, backend):
    chosen = [case for case in cases(seed, 60) if case[3].size][:20]
    values = [random_update(rng, picked.shape) for rng, _, _, picked in chosen]
    modes = MODES * 4
    indices = [with_tensors(index, masks=False) for _, _, index, _ in chosen]

    def program(xs, values):
        rows = zip(xs, values, indices, modes, strict=True)
        return [(x[index], update(index, mode)(x, value)) for x, value, index, mode in rows]

    results = slope.jit(program)([case[1] for case in chosen], values)
    for (_, x, index, picked), value, mode, got in zip(chosen, values, modes, results, strict=True):
        same(got[0], np.asarray(x[index]), (x.shape, index))
        same(got[1], written(x, picked, value, mode), (x.shape, index, mode))


@pytest.mark.filterwarnings("ignore:indexing. an int counts")
def test_known_values(mode):
    def program(pair, big, zeros, updates, at):
        return (
            slope.grad(lambda x: 5 * x[0::2].sum())(pair),
            slope.grad(lambda x: 5 * x[::-2].sum())(pair),
            big[:, [1], :, 0],
            zeros.at[at].set(updates),
            slope.grad(lambda v: zeros.at[at].set(v).sum())(updates),
            zeros.at[at].add(updates),
        )

    args = [1.0, 2.0], np.ones((2, 3, 4, 5)), [0.0, 0.0], [5.0, 7.0], [0, 0]
    forwards, backwards, mixed, last, gradient, added = mode(program)(*map(slope.tensor, args))
    assert (forwards.tolist(), backwards.tolist()) == ([5, 0], [0, 5])
    assert mixed.shape == (1, 2, 4)
    assert (last.tolist(), gradient.tolist(), added.tolist()) == ([7, 0], [0, 1], [12, 0])


@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_an_update_leaves_its_input_alone(shape, mode):
    x, at = slope.tensor(np.ones(shape)), slope.tensor([0, 2, 0])
    for name in ("set", "add"):
        assert mode(lambda x, at, name=name: update(at, name)(x, 5))(x, at).max() >= 5
        assert (x.numpy() == 1).all()


def test_a_constant_index_is_checked_only_where_it_runs(mode):
    fn = mode(lambda x: slope.cond(x[0] > 0, lambda x: x[[0, 3]], lambda x: x[[0, -1]], x))
    assert fn(slope.arange(3)).tolist() == [0, 2]
    with pytest.raises(IndexError, match="index 3 is out of range"):
        fn(slope.arange(3) + 1)


def test_an_index_out_of_range_raises_and_the_function_stays_usable(mode):
    read, write = mode(lambda x, at: x[at]), mode(lambda x, at: x.at[at].set(9))
    x = slope.arange(3)
    for fn, want in ((read, [2, 0]), (write, [9, 1, 9])):
        for bad in (3, -4, 2**62):
            with pytest.raises(IndexError, match=f"index {bad} is out of range"):
                fn(x, slope.tensor([0, bad]))
        assert fn(x, slope.tensor([2, -3])).tolist() == want


def test_a_huge_unsigned_index_does_not_count_from_the_end():
    with pytest.raises(IndexError):
        slope.arange(3)[slope.tensor([2**64 - 1], dtype=slope.uint64)]


@pytest.mark.parametrize(
    "index",
    [1.0, "a", [0.5], np.ones(2), (0, 0), (..., ...), [True, False], 3, -4, 2**70],
    ids=repr,
)
def test_bad_indices(index):
    with pytest.raises(IndexError, match=r"^indexing: "):
        slope.ones(3)[index]


def test_bad_slices_and_values():
    x = slope.arange(3)
    with pytest.raises(ValueError, match="step cannot be 0"):
        x[::0]
    with pytest.raises(TypeError, match="must be an int"):
        x[:1.5]
    with pytest.raises(ShapeError, match=r"\(2,\) does not broadcast to \(3,\)"):
        x[:] = [1, 2]
    with pytest.raises(DTypeError, match="drop its fraction"):
        x.at[0].multiply(0.5)
    assert x.tolist() == [0, 1, 2]
    assert x.at[0].set(2.75).tolist() == [2, 1, 2]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16"])
def test_updates_in_other_dtypes(dtype):
    x, value = np.array([0, 1, 0, 1], dtype), np.array([1, 0, 1, 1], dtype)
    for index in ([0, 0, 1, 3], slice(None, None, -1)):
        for mode in MODES:
            same(
                update(index, mode)(slope.tensor(x), value),
                written(x, np.arange(4)[index], value, mode),
                mode,
            )


def test_a_scalar_goes_through_a_traced_mask(mode):
    def program(x):
        y = x.clone()
        y[x < 0] = 0
        rows = x[:, 0] < 0
        return (
            y,
            x.at[rows].set(slope.tensor([7.0, 8.0])),
            x.at[1, x[1] > 3].add(1),
            slope.vmap(lambda row: row.at[row < 0].multiply(-1))(x),
        )

    results = mode(program)(slope.tensor([[-1.0, 2.0], [3.0, 4.0]]))
    assert [x.tolist() for x in results] == [
        [[0, 2], [3, 4]],
        [[7, 8], [3, 4]],
        [[-1, 2], [3, 5]],
        [[1, 2], [3, 4]],
    ]


def test_a_size_of_zero_in_a_mask_matches_any_size():
    x = np.arange(6.0).reshape(2, 3)
    for index in np.zeros(0, bool), np.zeros((2, 0), bool), (..., np.zeros(0, bool)):
        assert slope.tensor(x)[index].shape == x[index].shape
        assert slope.tensor(x).at[index].set(9).tolist() == x.tolist()
    with pytest.raises(IndexError, match="does not match"):
        slope.tensor(x)[np.zeros((0, 2), bool)]


def test_what_a_mask_leaves_out_does_not_reach_the_gradient():
    x = slope.tensor([2.0, np.inf, np.nan])
    assert slope.grad(lambda s: x.at[x.isfinite()].multiply(s)[0])(3.0).item() == 2


DATA_DEPENDENT = {
    "mask": (lambda x: x[x > 0], "slope.where"),
    "masked_select": (lambda x: x.masked_select(x > 0), "slope.where"),
    "nonzero": (lambda x: x[(x > 0).nonzero()[:, 0]], "slope.where"),
    "unique": (lambda x: x.relu().unique(), "sort"),
    "repeat_interleave": (lambda x: x.repeat_interleave((x > 0).long()), "output_size"),
}


@pytest.mark.parametrize("name", DATA_DEPENDENT)
def test_a_shape_that_depends_on_the_data(name):
    (fn, remedy), x = DATA_DEPENDENT[name], slope.tensor([3.0, -1.0, 2.0])

    def loss(x):
        return fn(x).square().sum()

    assert loss(x).item() == 13
    assert slope.grad(loss)(x).tolist() == [6, 0, 4]
    assert slope.jvp(loss, (x,), (slope.ones(3),))[1].item() == 10
    for traced in (slope.jit(loss, backend="numpy"), slope.jit(slope.grad(loss), backend="numpy")):
        with pytest.raises(TracedValueError, match=remedy):
            traced(x)
    with pytest.raises(TracedValueError, match=remedy):
        slope.vmap(loss)(x[None])


def peak_bytes(fn):
    tracemalloc.start()
    try:
        return fn(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


READS = {
    "rows": lambda x, at: x[at],
    "columns": lambda x, at: x[:, at],
    "points": lambda x, at: x[at, at],
    "mixed": lambda x, at: x[::-2, None, at],
    "transposed": lambda x, at: x.T[at],
    "gather": lambda x, at: x.gather(1, at.expand(2000, -1)),
    "take": lambda x, at: x.take(at),
    "take from a transpose": lambda x, at: x.T.take(at),
    "take or fill": lambda x, at: x.take(at, 0, mode="fill"),
    "index_select": lambda x, at: x.index_select(1, at),
    "gather_nd": lambda x, at: x.gather_nd(slope.stack([at, at], 1)),
    "diagonal": lambda x, at: x.diagonal(),
    "vmap": lambda x, at: slope.vmap(lambda i: x[i])(at),
}


@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize("traced", [False, True], ids=["eager", "numpy"])
def test_memory_follows_the_result(name, traced):
    x, at = slope.tensor(np.ones((2000, 2000), np.float32)), slope.arange(16) * 100
    fn = slope.jit(READS[name], backend="numpy") if traced else READS[name]
    fn(x, at)
    result, peak = peak_bytes(lambda: fn(x, at))
    assert peak < 8 * result.numpy().nbytes + 200_000 < x.numpy().nbytes / 10
