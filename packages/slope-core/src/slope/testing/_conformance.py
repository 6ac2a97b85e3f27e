"""Runs the cases on a backend, and checks the promises that are not about one primitive."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import slope
from slope._base import dtypes
from slope._operands.arguments import one_of
from slope.backend import Backend, Value
from slope.errors import DonatedError
from slope.extend import to_tensor, to_value
from slope.testing import _cases
from slope.testing._cases import Case, sample
from slope.testing._compare import assert_close, epsilon, mismatch

_MAKERS = {
    maker.__name__: maker
    for maker in (
        *(_cases.elementwise, _cases.casts, _cases.shapes, _cases.reductions, _cases.indexing),
        *(_cases.products, _cases.control, _cases.edge_shapes, _cases.long_sums),
        _cases.scientific,
    )
}
GROUPS = (*_MAKERS, "calls")


def _results(case: Case, args: Iterable[slope.Tensor]) -> list[slope.Tensor]:
    out = case.fn(*map(to_value, args))
    return [to_tensor(out)] if isinstance(out, Value) else list(map(to_tensor, out))


def _problems(cases: Sequence[Case], backend: str | Backend) -> list[str]:
    """Compile the cases as one program, and compare each result with the eager one."""
    operands = list(dict.fromkeys(x for case in cases for x in case.args))
    position = {x: i for i, x in enumerate(operands)}

    def run(*given: slope.Tensor) -> Any:
        return [_results(case, [given[position[x]] for x in case.args]) for case in cases]

    before = [x.tolist() if x.numel() < 10_000 else None for x in operands]
    problems = []
    for case, got, wanted in zip(
        cases, slope.jit(run, backend)(*operands), run(*operands), strict=True
    ):
        for a, b in zip(got, wanted, strict=True):
            rtol = atol = 0.0
            if b.dtype.is_floating_point:
                rtol = case.ulps * epsilon(b.dtype)
                # A backend may flush subnormals to zero.
                atol = rtol * case.scale + 4 / dtypes.largest_finite(b.dtype) * bool(case.ulps)
            if found := mismatch(a, b, rtol, atol, case.zeros):
                text, at = found
                if at is not None and case.args and all(x.shape == b.shape for x in case.args):
                    text += f" for {[x.flatten()[at].item() for x in case.args]}"
                problems.append(f"{case.name}: {text}")
    if any(
        old is not None and repr(old) != repr(x.tolist())
        for old, x in zip(before, operands, strict=True)
    ):
        problems.append("the program overwrote an input that was not donated")
    return problems


def _raises(error: type[Exception], fn: Callable[[], Any]) -> None:
    try:
        fn()
    except error:
        return
    raise AssertionError(f"expected {error.__name__}, but nothing was raised")


def _check_calls(backend: str | Backend) -> None:
    def update(x: slope.Tensor, at: slope.Tensor) -> slope.Tensor:
        return x.at[at].add(x[0]).flip(0)

    x, at = sample((67, 33), slope.float32), slope.tensor([3, 3, -1])
    plain, donating = (slope.jit(update, backend, donate_argnums=n) for n in ((), 0))
    expected, kept, state = [x], [x], x + 0
    for step in range(4):
        view = state.numpy() if step == 2 else None
        expected.append(update(expected[-1], at))
        kept.append(plain(kept[-1], at))
        state, old = donating(state, at), state
        _raises(DonatedError, old.tolist)
        if view is not None:  # a view that was handed out never changes
            assert_close(view, expected[-2])
    assert_close(kept, expected)
    for fn in (plain, donating):
        _raises(IndexError, lambda fn=fn: fn(state, slope.tensor([0, 67, 1])))  # type: ignore[misc]
    assert_close(state, expected[-1])  # a failed call loses nothing

    def pooled(x: slope.Tensor) -> Any:
        return slope.cat([x, x * 2]).mean(0), x.reshape(-1)[1:], slope.arange(x.shape[0])

    dynamic = slope.jit(pooled, backend, dynamic_dims={"x": {0: "n"}})
    for rows in (1, 5):
        assert_close(dynamic(x[:rows]), pooled(x[:rows]))

    def series(x: slope.Tensor) -> Any:  # so many uses of a long function that it is kept whole
        return sum((x * k).sin() for k in range(1, 11))

    assert_close(slope.jit(series, backend)(x), series(x), 1e-4, 1e-5)


def check_conformance(
    backend: str | Backend, group: str | None = None, dtypes: Sequence[slope.DType] | None = None
) -> None:
    """Raise AssertionError, listing each difference, unless a backend agrees with eager ops.

    `group` is one of `GROUPS`, or None for all. `dtypes` defaults to all but the complex ones.
    Each group is compiled as one program per dtype.
    """
    one_of("check_conformance", "group", group, (None, *GROUPS))
    problems = []
    for name, maker in _MAKERS.items():
        for dtype in (_cases.DTYPES if dtypes is None else dtypes) if group in (None, name) else ():
            problems += _problems(list(maker(dtype)), backend)
    if problems:
        raise AssertionError(
            "\n".join([f"{len(problems)} case(s) differ from eager ops:", *problems])
        )
    if group in (None, "calls"):
        _check_calls(backend)
