"""`dims` and `dimlists`, which read their count and names from the assignment that they are in."""

from __future__ import annotations

import dis
import functools
import operator
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

from slope_dims._types import Dim, DimList

_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")


def _steps(code: CodeType, offset: int) -> Iterator[tuple[str, Any]]:
    """The instructions after `offset`, with the pairs that Python 3.13 fuses taken apart."""
    for step in dis.get_instructions(code):
        if step.offset <= offset or step.opname in ("EXTENDED_ARG", "NOP", "COPY"):
            continue
        if step.opname in ("STORE_FAST_STORE_FAST", "STORE_FAST_LOAD_FAST"):
            yield "STORE_FAST", step.argval[0]
            yield step.opname.removeprefix("STORE_FAST_"), step.argval[1]
        else:
            yield step.opname, step.argval


@functools.lru_cache(maxsize=1024)
def _targets(code: CodeType, offset: int) -> tuple[int | None, tuple[str, ...]]:
    """How many targets a call's result is unpacked into, if it is, and their names so far as
    they can be told.
    """
    count, loaded, names = None, False, list[str]()
    for position, (op, argument) in enumerate(_steps(code, offset)):
        if op == "UNPACK_SEQUENCE" and position == 0:
            count = argument
        elif op in _STORES and loaded == (op == "STORE_ATTR"):
            names.append(argument)
            loaded = False
        elif op == "POP_TOP" and count:  # a store to a name that the next target overwrites
            names.append("_")
        elif op.startswith("LOAD_") and loaded == (op == "LOAD_ATTR"):
            loaded = True  # the object in `self.name = ...`
        else:
            break
        if len(names) == (1 if count is None else count):
            break
    return count, tuple(names)


def _declared(
    op: str, frame: FrameType, n: int | str | None, sizes: Sequence[Any] | None
) -> tuple[list[tuple[str, Any]], bool]:
    """The name and size of each new object, and whether to return just the one."""
    if sizes is not None and not isinstance(sizes, Sequence):
        raise TypeError(f"{op}: sizes must be a list with an entry for each, not {sizes!r}.")
    if isinstance(n, str):
        names, unpacked = n.replace(",", " ").split(), None
    else:
        unpacked, found = _targets(frame.f_code, frame.f_lasti)
        assigned = len(found) or None if unpacked is None else unpacked
        count = operator.index(n) if n is not None else assigned if sizes is None else len(sizes)
        if count is None:
            raise TypeError(
                f"{op}: cannot tell how many to make. Assign the result, as in `i, j = {op}()`, "
                f'or write {op}(2) or {op}("i j").'
            )
        if count < 0:
            raise ValueError(f"{op}: cannot make {count} of them. Pass a count of 0 or more.")
        names = list(found) if count == assigned else []
        names += [f"d{i}" for i in range(len(names), count)]
    if sizes is not None and len(sizes) != len(names):
        raise ValueError(
            f"{op}: {len(names)} are asked for, but sizes has {len(sizes)} entries. Use None for "
            "an unknown size."
        )
    pairs = list(zip(names, sizes or [None] * len(names), strict=True))
    return pairs, len(pairs) == 1 and unpacked != 1


def dims(n: int | str | None = None, sizes: Sequence[int | None] | None = None) -> Any:
    """New Dims: a tuple of them, or the Dim itself if there is one.

    `i, j = dims()` reads the count and the names from the assignment; `dims(2)` needs none, and
    `dims("i j")` does not look for one. `sizes` has a size or None for each.
    """
    pairs, single = _declared("dims", sys._getframe(1), n, sizes)
    made = tuple([Dim(name, size) for name, size in pairs])
    return made[0] if single else made


def dimlists(n: int | str | None = None, sizes: Sequence[Any] | None = None) -> Any:
    """New DimLists, declared like `dims`. An entry of `sizes` is a length or a list of sizes."""
    pairs, single = _declared("dimlists", sys._getframe(1), n, sizes)
    made = tuple([DimList(size, name) for name, size in pairs])
    return made[0] if single else made
