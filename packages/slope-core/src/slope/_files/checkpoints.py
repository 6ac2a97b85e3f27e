"""`save` and `load`."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeAlias

from slope._base import atomic, dtypes
from slope._base.dispatch import state
from slope._tensor.tensor import Tensor
from slope.errors import DTypeError, TransformError

if TYPE_CHECKING:
    from slope.nn._module import Module
    from slope.optim._optimizer import Optimizer

Path: TypeAlias = "str | bytes | os.PathLike[Any]"

_OUTLINE = "slope"  # the key of the metadata that holds it


def _path(op: str, path: Path, usage: str) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"{op}: the path is a {type(path).__name__}. Write slope.{op}({usage}).")
    return os.path.expanduser(os.fsdecode(path))


def save(tree: Any, path: Path, metadata: Mapping[str, str] | None = None) -> None:
    """Write a tensor, a module, an optimiser or a container of them as a safetensors file.

    Containers may also hold numbers, strings and None. If saving fails or the process is killed,
    the file that was at `path` stays whole.
    """
    from slope._files import outline, safetensors  # slow to import, so not at the top

    name, given = _path("save", path, "tree, path"), dict(metadata or {})
    if _OUTLINE in given or not all(isinstance(x, str) for pair in given.items() for x in pair):
        raise TypeError(f"save: metadata maps strings to strings, and cannot use {_OUTLINE!r}.")
    parts = outline.Outline(tree)
    with atomic.replacing(name) as file:
        # `format` tells the transformers library that the layout of the weights is PyTorch's.
        safetensors.write(file, parts.values, {"format": "pt", **given, _OUTLINE: parts.text})


def load(path: Path, *, dtype: Any = None, into: Module | Optimizer | None = None) -> Any:
    """Read a safetensors file, an index of shards, or a folder that holds either.

    What `save` wrote comes back nested as it was, with state dicts for modules and optimisers. Any
    other file gives a dict of tensors. `dtype` converts the floating-point ones as they are read.

    `into` is a module or an optimiser to load the file into, and is returned. Keys and shapes are
    checked first, and then a module's tensors are replaced one by one, so it is never held twice.
    """
    from slope._files import outline, safetensors, shards  # slow to import, so not at the top

    name = _path("load", path, "path")
    target = None if dtype is None else dtypes.as_dtype(dtype)
    if target is not None and (target.kind != "f" or into is not None):
        raise DTypeError(
            f"load: dtype is {target}, but must be floating point, and does not go with `into`, "
            "which keeps its own dtypes."
        )
    if into is not None and not hasattr(into, "load_state_dict"):
        raise TypeError(
            f"load: `into` must be a module or an optimiser, not a {type(into).__name__}. Load "
            "without it, and pass each part to its load_state_dict."
        )
    if into is not None and state.traces:
        raise TransformError(f"load: `into` cannot be used inside {state.traces[-1].name}.")
    with ExitStack() as files:
        stored, metadata = shards.open_checkpoint(name, files)
        safetensors.require_dtypes(stored)

        @functools.cache
        def read(key: str) -> Tensor:
            tensor = stored[key].read()
            return tensor.to(target) if target and tensor.dtype.is_floating_point else tensor

        fetch = read if into is None else stored.__getitem__
        if _OUTLINE in metadata:
            found = outline.rebuild(name, metadata[_OUTLINE], stored, fetch)
        else:
            found = {key: fetch(key) for key in stored}
        if into is None:
            return found
        into.load_state_dict(found)
        return into


def load_metadata(path: Path) -> dict[str, str]:
    """The `__metadata__` of a safetensors file. No tensor is read."""
    from slope._files import shards  # slow to import, so not at the top

    with ExitStack() as files:
        metadata = shards.open_checkpoint(_path("load_metadata", path, "path"), files)[1]
    return {key: text for key, text in metadata.items() if key != _OUTLINE}
