"""The exported train steps, with the model and the optimiser kept on the device between steps.

An export's `run` takes and returns NumPy arrays. This calls the module beneath it.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import steps


class Training:
    """Calling it takes a step. As an array, it is the latest loss."""

    def __init__(self, kind: str, arrays: list[Any]) -> None:
        package, (x, y, weights, *_) = (
            importlib.import_module(kind),
            steps.taken_apart(kind, arrays),
        )
        manifest, self._module = package.manifest, package.run._engine.module
        state = [weights[name] for name, _ in manifest["arguments"][0]["value"]["dict"]]
        optimiser = manifest["inputs"][len(state) : -2], steps.index()["steps"][kind]["optimiser"]
        state += [
            np.full(port["shape"], n, port["dtype"]) for port, n in zip(*optimiser, strict=True)
        ]
        with self._module.access:
            self._state, self._batch = (
                list(map(self._module.upload, xs)) for xs in (state, (x, y))
            )
        self._rest: list[Any] = []

    def __call__(self) -> Training:
        with self._module.access:
            results, count = self._module.invoke(self._state + self._batch), len(self._state)
            self._state, self._rest = results[:count], results[count:]
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        loss = np.empty((), np.float32)
        with self._module.access:
            self._module.download(self._rest[0], loss)
        return loss

    def __del__(self) -> None:
        if hasattr(self, "_module"):
            self._module.access.free(self.__dict__)


def forms(_: str, kind: str, arrays: list[Any]) -> Iterator[Callable[[], Any]]:
    yield Training(kind, arrays)


def finish(result: Any) -> Any:
    return result  # a call returns when the device has finished
