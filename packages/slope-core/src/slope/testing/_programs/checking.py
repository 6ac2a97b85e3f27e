"""Compiles random programs, compares them with eager ops, and shrinks those that differ."""

from __future__ import annotations

import itertools
import math
import random
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import slope
from slope import Tensor
from slope._base.dispatch import state
from slope._base.sizes import Size
from slope.backend import Backend, get_backend
from slope.testing._compare import epsilon, mismatch
from slope.testing._programs.control import REFUSALS
from slope.testing._programs.functions import Sample, sample_of
from slope.testing._programs.recipes import Recipe, recipe_of, simpler

_ROUNDINGS = 200  # the error that is always allowed, in float32's or float64's last places
_WORSE = 20  # than eager ops, by how much a backend may round if a program amplifies errors
_MOST_SHRINKS = 60  # programs tried
_MOST_SHRUNK = 2  # failures


class Overdue(BaseException):
    """A call is taking too long. No `except Exception` on the way may swallow this."""


@contextmanager
def _within(seconds: float) -> Iterator[None]:
    """Interrupt the block when its time is up, or where no signal can, raise once it has ended."""

    def expire(*_: object) -> None:
        raise Overdue(f"compiling and running took more than {seconds:g} s")

    start = time.monotonic()
    if hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread():
        handler = signal.signal(signal.SIGALRM, expire)
        timer = signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, *timer)
            signal.signal(signal.SIGALRM, handler)
    else:
        yield
    if time.monotonic() - start > seconds:
        expire()


@contextmanager
def _op_by_op() -> Iterator[None]:
    """Watch eager results, which makes jitted functions run uncompiled."""
    previous, state.watch = state.watch, lambda *_: None
    try:
        yield
    finally:
        state.watch = previous


def _largest(x: Tensor, unknown: float) -> float:
    return float(x.double().abs().nan_to_num(unknown, unknown).max()) if x.numel() else 0


def _differences(
    recipe: Recipe,
    sample: Sample,
    sizes: Mapping[str, int],
    got: list[Tensor],
    wanted: list[Tensor],
) -> Iterator[str]:
    precise: list[Tensor] = []
    for i, (a, b, exact) in enumerate(zip(got, wanted, sample.exact, strict=True)):
        allowed = 0.0
        if not exact and b.dtype.is_floating_point:
            places = _ROUNDINGS if b.dtype.bits > 16 else 2
            allowed = places * epsilon(b.dtype) * (1 + _largest(b, 0))
        if (found := mismatch(a, b, 0, allowed)) and allowed:
            # Terms may cancel, or pass through a narrower dtype. float64 shows what that costs.
            if not precise:
                wide = sample_of(recipe, _prefix(recipe), wide=True)
                with _op_by_op():
                    precise = wide.fn(*wide.arguments(recipe.seed, sizes))
            allowed += _WORSE * _largest(b.double() - precise[i], math.inf)
            if b.dtype is slope.float64:
                allowed += 1e-10 * (1 + _largest(b, 0))
            found = mismatch(a, b, 0, allowed) if allowed < math.inf else None
        if found:
            yield f"result {i} at the sizes {dict(sizes)}: {found[0]}"


def _prefix(recipe: Recipe) -> str:
    return f"n{recipe.seed}".replace("-", "_")


def _together(samples: Sequence[Sample]) -> Callable[..., list[list[Tensor]]]:
    def fn(*args: Tensor, **_: Any) -> list[list[Tensor]]:
        given = iter(args)
        return [sample.fn(*itertools.islice(given, len(sample.inputs))) for sample in samples]

    return fn


def _compiled(recipes: Sequence[Recipe], samples: Sequence[Sample], backend: Backend) -> Any:
    """All the programs as one function, and the positions of the arguments that it donates."""
    donations, dynamic = list[bool](), {}
    for recipe, sample in zip(recipes, samples, strict=True):
        rng = random.Random(recipe.seed)
        for x in sample.inputs:
            dims = {axis: repr(n) for axis, n in enumerate(x.shape) if isinstance(n, Size)}
            dynamic[f"args[{len(donations)}]"] = dims
            donations.append(recipe.donates and rng.random() < 0.8)
    donated = [position for position, gives in enumerate(donations) if gives]
    dynamic = {name: dims for name, dims in dynamic.items() if dims and recipes[0].declares}
    return slope.jit(_together(samples), backend, (), donated, dynamic), donated


def _outcome(fn: Callable[..., Any], *args: Any) -> Any:
    try:
        return fn(*args)
    except REFUSALS as error:  # such as the maximum of an axis that has become empty
        return error


def _problems(recipes: Sequence[Recipe], backend: Backend, seconds: float) -> Iterator[str]:
    """Run the programs as one, at their largest sizes and, if they are dynamic, at small ones."""
    samples = [sample_of(recipe, _prefix(recipe)) for recipe in recipes]
    largest = {name: size for sample in samples for name, size in sample.sizes.items()}
    small = {name: min(n, random.Random(name).choice([1, 1, 2, 3])) for name, n in largest.items()}
    pairs, (fn, donated) = (
        list(zip(recipes, samples, strict=True)),
        _compiled(recipes, samples, backend),
    )
    others = [small]
    if not recipes[0].declares:  # the second shape leads to kernels that the third shares
        others = [{name: max(n * k // 7, min(n, 2)) for name, n in largest.items()} for k in (5, 1)]
    for sizes in [largest, *(each for each in others if each != largest)]:
        originals, args = (
            [x for recipe, sample in pairs for x in sample.arguments(recipe.seed, sizes)]
            for _ in range(2)
        )
        with _op_by_op():
            wanted = _outcome(_together(samples), *originals)
        with _within(seconds * len(recipes)):
            got = _outcome(fn, *args)
        failed = isinstance(got, Exception)
        if failed != isinstance(wanted, Exception):
            said = [repr(x) if isinstance(x, Exception) else "results" for x in (got, wanted)]
            yield f"at the sizes {sizes}: got {said[0]}, expected {said[1]}"
        elif not failed:
            for (recipe, sample), a, b in zip(pairs, got, wanted, strict=True):
                yield from _differences(recipe, sample, sizes, a, b)
        for i, (after, before) in enumerate(zip(args, originals, strict=True)):
            if (failed or i not in donated) and mismatch(after, before, 0, 0):
                yield f"argument {i} was overwritten"


def _first_problem(recipes: Sequence[Recipe], backend: Backend, seconds: float) -> str | None:
    try:
        with backend.under_test(recipes[0].threads) as tested:
            return next(_problems(recipes, tested, seconds), None)
    except (Exception, Overdue) as error:
        return f"{type(error).__name__}: {error}"


def _shrunk(recipe: Recipe, problem: str, backend: Backend, seconds: float) -> str:
    """A report on the simplest recipe that can be found to fail too."""
    candidates = simpler(recipe)
    for _ in range(0 if problem.startswith(Overdue.__name__) else _MOST_SHRINKS):
        if (candidate := next(candidates, None)) is None:
            break
        if found := _first_problem([candidate], backend, seconds):
            recipe, problem, candidates = candidate, found, simpler(candidate)
    sample = sample_of(recipe, _prefix(recipe))
    inputs = [slope.TensorSpec(x.shape, x.dtype) for x in sample.inputs]
    return "\n  ".join(
        [f"It shrinks to {recipe}", f"of {', '.join(map(str, inputs))}:", *sample.names, problem]
    )


def check_random_programs(
    backend: str | Backend,
    seeds: Iterable[int],
    together: int = 5,
    *,
    largest: int = 400_000,
    seconds: float = 120,
) -> None:
    """Raise AssertionError, naming the seeds, if a backend and eager ops disagree on a program.

    Each seed gives one program, and every third has dynamic dims. `together` of them are compiled
    as one. Their arrays have up to `largest` elements before any transform. It is a failure if a
    program takes more than `seconds` to compile and run. The first failures are shrunk.
    """
    chosen, problems = get_backend(backend), list[str]()
    recipes = [recipe_of(seed, largest) for seed in seeds]
    for kind in (False, True), (True, True), (True, False):
        alike = [recipe for recipe in recipes if (recipe.is_dynamic, recipe.declares) == kind]
        for group in (alike[i : i + together] for i in range(0, len(alike), together)):
            if (of_all := _first_problem(group, chosen, seconds)) is None:
                continue
            before = len(problems)
            for recipe in (each._replace(threads=group[0].threads) for each in group):
                problem = _first_problem([recipe], chosen, seconds) if group[1:] else of_all
                if problem and len(problems) < _MOST_SHRUNK:
                    problem += "\n" + _shrunk(recipe, problem, chosen, seconds)
                problems += [f"seed {recipe.seed}: {problem}"] if problem else []
            if len(problems) == before:
                problems.append(f"seeds {[each.seed for each in group]} together: {of_all}")
    if problems:
        raise AssertionError("\n".join(["random programs differ from eager ops:", *problems]))
