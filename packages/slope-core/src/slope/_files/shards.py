"""Finding a checkpoint's files: one file, shards with an index, or a folder that holds either."""

from __future__ import annotations

import io
import os
import stat
from contextlib import ExitStack

from slope._files import safetensors
from slope._files.safetensors import HEADER_LIMIT, Stored, damaged, parse_json
from slope.errors import FileFormatError

_SINGLE, _INDEX = ".safetensors", ".safetensors.index.json"


def _within(folder: str) -> str:
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    found = [name for name in names if name in (f"model{_SINGLE}", f"model{_INDEX}")][:1]
    for suffix in (_INDEX, _SINGLE):
        found = found or [name for name in names if name.endswith(suffix)]
    if len(found) > 1:
        raise FileFormatError(f"cannot load {folder}: it holds {', '.join(found)}. Name one.")
    if not found:
        pickles = [name for name in names if name.endswith((".bin", ".pt", ".pth"))]
        note = f" Slope does not read pickles such as {pickles[0]}." if pickles else ""
        raise FileNotFoundError(f"cannot load {folder}: it holds no {_SINGLE} file.{note}")
    return os.path.join(folder, found[0])


def _opened(path: str, files: ExitStack) -> io.FileIO:
    if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe could wait for ever
        raise FileFormatError(f"cannot load {path}: it is not a regular file.")
    return files.enter_context(io.FileIO(path))


def open_checkpoint(path: str, files: ExitStack) -> tuple[dict[str, Stored], dict[str, str]]:
    """Its tensors and its metadata. The files stay open until `files` closes."""
    path = _within(path) if os.path.isdir(path) else path
    file = _opened(path, files)
    head = file.read(32)
    file.seek(0)
    # A safetensors file starts with a length, in which the high bytes are zero.
    if not path.lower().endswith(".json") or head.startswith(b"version ") or head[4:8] == bytes(4):
        return safetensors.read(file)
    if os.fstat(file.fileno()).st_size > HEADER_LIMIT:
        raise damaged(path, f"the limit for an index is {HEADER_LIMIT:,} bytes")
    places = parse_json(path, "the index", file.readall()).get("weight_map")
    if not isinstance(places, dict) or not all(type(shard) is str for shard in places.values()):
        raise FileFormatError(
            f"cannot load {path}: it has no weight_map from names to files, so it is not an index "
            f"of shards. Name the {_SINGLE} file, or the folder."
        )
    shards, metadata = dict[str, dict[str, Stored]](), dict[str, str]()
    for shard in dict.fromkeys(places.values()):
        if os.path.isabs(shard) or ":" in shard or ".." in shard.replace("\\", "/").split("/"):
            raise damaged(path, f"it names the shard {shard!r}, which is outside its folder")
        if not os.path.isfile(whole := os.path.join(os.path.dirname(path), shard)):
            raise FileNotFoundError(f"cannot load {path}: its shard {shard!r} is missing.")
        shards[shard], own = safetensors.read(_opened(whole, files))
        metadata |= own
    for name, shard in places.items():
        if name not in shards[shard]:
            raise damaged(path, f"it puts {name!r} in {shard}, which has no such tensor")
    return {name: shards[shard][name] for name, shard in places.items()}, metadata
