"""The matrix products in NumPy, which calls OpenBLAS."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import workloads


def forms(_: str, kind: str, arrays: list[Any]) -> Iterator[Callable[[], Any]]:
    yield lambda: workloads.PRODUCTS[kind](*arrays)


def finish(result: Any) -> Any:
    return result
