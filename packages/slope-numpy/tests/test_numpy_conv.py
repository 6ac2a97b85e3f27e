"""The convolution kernels, against a loop over the taps and the places."""

import itertools

import numpy as np
import pytest

from slope_numpy import kernels


def by_definition(x, w, y, stride, padding, dilation, groups):
    """The output, and the gradients of its product with `y` for `x` and for `w`."""
    results = out, dx, dw = [np.zeros_like(array) for array in (y, x, w)]
    outputs, inputs = len(w) // groups, w.shape[1]
    places, taps = np.ndindex(y.shape[2:]), np.ndindex(w.shape[2:])
    for place, tap, group in itertools.product(places, taps, range(groups)):
        source = np.multiply(place, stride) + np.multiply(tap, dilation) - np.array(padding)[:, 0]
        if (source >= 0).all() and (source < x.shape[2:]).all():
            own = slice(group * outputs, (group + 1) * outputs)
            at_x = slice(None), slice(group * inputs, (group + 1) * inputs), *source
            at_y, at_w = (slice(None), own, *place), (own, slice(None), *tap)
            out[at_y] += x[at_x] @ w[at_w].T
            dx[at_x] += y[at_y] @ w[at_w]
            dw[at_w] += y[at_y].T @ x[at_x]
    return results


@pytest.mark.parametrize("images", [0, 1, 3, 200, 600])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_any_geometry_and_layout(rank, images):
    rng, checked = np.random.default_rng([rank, images]), 0
    while checked < 20:
        kernel, stride, dilation = rng.integers(1, 4, (3, rank))
        stride = stride if checked % 2 else stride // stride
        sides, padding = rng.integers(1, 10 - rank, rank), rng.integers(-2, 4, (rank, 2))
        places = (sides + padding.sum(1) - (kernel - 1) * dilation - 1) // stride + 1
        if places.min() < 1:
            continue
        groups, inputs, outputs = (
            1 + rng.integers(3, size=3) - [0, checked == 1, checked == 2]
        ).tolist()
        dtype, order = rng.choice(["float32", "int32"]), rng.choice(["C", "F"])
        x, w, y = (
            rng.integers(-3, 4, shape).astype(dtype, order=order)
            for shape in [
                (images, groups * inputs, *sides),
                (groups * outputs, inputs, *kernel),
                (images, groups * outputs, *places),
            ]
        )
        geometry = {"stride": stride, "padding": padding, "dilation": dilation}
        geometry = {key: value.tolist() for key, value in geometry.items()} | {"groups": groups}
        actual = (
            kernels.conv(x, w, **geometry),
            kernels.conv_input(w, y, size=x.shape[2:], **geometry),
            kernels.conv_weight(x, y, size=w.shape[2:], **geometry),
        )
        for result, expected in zip(actual, by_definition(x, w, y, **geometry), strict=True):
            np.testing.assert_array_equal(result, expected, str(geometry), strict=True)
        checked += 1
