"""The safetensors format: the length of a JSON header in 8 bytes, the header, and then raw data.

The header maps each name to a dtype, a shape and a range of the data. The ranges cover the data
exactly. An optional entry `__metadata__` maps strings to strings.
"""

from __future__ import annotations

import io
import json
import math
import os
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

from slope._base import dtypes, hosts
from slope._base.values import TensorSpec, Value
from slope._operands.conversion import wrap
from slope._tensor.tensor import Tensor
from slope.errors import DTypeError, FileFormatError

HEADER_LIMIT = 100_000_000  # bytes, as in the reference implementation
METADATA = "__metadata__"
_MOST_DIMS = 64
_CACHE_LINE = 64
_DTYPES = {
    "BOOL": dtypes.bool_,
    "BF16": dtypes.bfloat16,
    "C64": dtypes.complex64,
    **{f"F{bits}": dtypes.of_kind("f", bits) for bits in (16, 32, 64)},
    **{f"{k.upper()}{bits}": dtypes.of_kind(k, bits) for k in "iu" for bits in (8, 16, 32, 64)},
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
# The bits of an element, also for the dtypes that the format has and Slope lacks.
_BITS = {
    **{code: 8 * dtype.itemsize for code, dtype in _DTYPES.items()},
    **dict.fromkeys(["F8_E5M2", "F8_E4M3", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"], 8),
    **dict.fromkeys(["F6_E2M3", "F6_E3M2"], 6),
    "F4": 4,
}
_CONVERT = "Convert it to safetensors with the library that wrote it."
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer, not the file itself. Run `git lfs pull`.",
    b"PK\x03\x04": "a zip archive, such as the pickle that torch.save writes. Slope never "
    f"unpickles, since that can run code. {_CONVERT}",
    **{
        bytes(
            [0x80, protocol]
        ): f"a pickle. Slope never unpickles, since that can run code. {_CONVERT}"
        for protocol in (2, 3, 4, 5)
    },
    b"GGUF": f"a GGUF file. {_CONVERT}",
    b"\x93NUMPY": "a NumPy array. Read it with slope.tensor(numpy.load(path)).",
    b"\x89HDF": f"an HDF5 file. {_CONVERT}",
    b"\x1f\x8b": "compressed with gzip. Unpack it first.",
    **dict.fromkeys([b"<!doctype", b"<!DOCTYPE", b"<html"], "a web page. Download the raw file."),
}


class Stored(NamedTuple):
    """A tensor in an open file."""

    shape: tuple[int, ...]
    code: str
    file: io.FileIO
    start: int

    @property
    def dtype(self) -> dtypes.DType:
        """The dtype, which `require_dtypes` has shown to exist."""
        return _DTYPES[self.code]

    def read(self) -> Tensor:
        """Read it straight into the memory that it will keep."""
        return wrap(hosts.get().from_bytes(TensorSpec(self.shape, self.dtype), self._fill))

    def _fill(self, memory: memoryview) -> None:
        self.file.seek(self.start)
        _read_into(self.file, memory)


def _read_into(file: io.FileIO, memory: memoryview) -> None:
    while len(memory):
        count = file.readinto(memory)
        if not count:
            raise damaged(file.name, "it was truncated while being read")
        memory = memory[count:]


def damaged(path: object, fault: str) -> FileFormatError:
    """The error for a file that has the right format but wrong contents."""
    return FileFormatError(f"cannot load {path}: {fault}. Download or save it again.")


def parse_json(path: object, what: str, text: str | bytes | bytearray) -> dict[str, Any]:
    """A JSON object in which no key comes twice."""

    def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise ValueError(f"the key {key[:100]!r} comes twice")
            found[key] = value
        return found

    try:
        parsed = json.loads(text, object_pairs_hook=distinct)
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"{what} is not valid JSON ({error})") from None
    if not isinstance(parsed, dict):
        raise damaged(path, f"{what} is not a JSON object")
    return parsed


def _header(file: io.FileIO, size: int) -> bytearray:
    head = file.read(32)
    length, braced = int.from_bytes(head[:8], "little"), head[8:].lstrip()[:1] == b"{"
    # A real header's length can begin with any of these bytes, so they count only if it is not one.
    if not (braced and length <= HEADER_LIMIT):
        for magic, what in _OTHER_FORMATS.items():
            if head.startswith(magic):
                raise FileFormatError(f"cannot load {file.name}: it is {what}")
    if size < 10:
        raise damaged(file.name, f"it is truncated, to {size} bytes" if size else "it is empty")
    if not braced:
        raise FileFormatError(f"cannot load {file.name}: it is not a safetensors file.")
    if length > HEADER_LIMIT:
        raise damaged(
            file.name, f"its header claims {length:,} bytes; the limit is {HEADER_LIMIT:,}"
        )
    if 8 + length > size:
        raise damaged(file.name, f"it is truncated, to {size:,} bytes of a header of {length:,}")
    header = bytearray(length)
    file.seek(8)
    _read_into(file, memoryview(header))
    return header


def _counts(items: Any) -> bool:
    return type(items) is list and all(type(item) is int and 0 <= item < 2**63 for item in items)


def _lacking(path: object, name: str, code: str) -> FileFormatError:
    return FileFormatError(
        f"cannot load {path}: {name!r} has the dtype {code[:20]!r}, which Slope lacks. Convert it "
        f"to one of {', '.join(_DTYPES)}."
    )


def require_dtypes(stored: Mapping[str, Stored]) -> None:
    """Raise unless Slope has the dtype of each tensor."""
    for name, tensor in stored.items():
        if tensor.code not in _DTYPES:
            raise _lacking(tensor.file.name, name, tensor.code)


def _entry(path: object, name: str, entry: Any) -> tuple[tuple[int, ...], str, int, int]:
    if not isinstance(entry, dict) or not isinstance(code := entry.get("dtype"), str):
        raise damaged(path, f"the header gives no dtype for {name!r}")
    shape: Any = entry.get("shape")
    offsets: Any = entry.get("data_offsets")
    if code not in _BITS:
        raise _lacking(path, name, code)
    if not _counts(shape) or len(shape) > _MOST_DIMS or math.prod(filter(None, shape)) >= 2**60:
        raise damaged(path, f"{name!r} has no valid shape")
    if not _counts(offsets) or len(offsets) != 2 or offsets[0] > offsets[1]:
        raise damaged(path, f"{name!r} has no valid offsets")
    needed, spare_bits = divmod(math.prod(shape) * _BITS[code], 8)
    if spare_bits:
        raise damaged(path, f"the elements of {name!r} do not fill whole bytes")
    if offsets[1] - offsets[0] != needed:
        raise damaged(path, f"{name!r} needs {needed:,} bytes, but has the offsets {offsets}")
    return tuple(shape), code, offsets[0], offsets[1]


def read(file: io.FileIO) -> tuple[dict[str, Stored], dict[str, str]]:
    """The tensors and the metadata of a file, once all of its header has been checked."""
    path, size = file.name, os.fstat(file.fileno()).st_size
    text = _header(file, size)
    header, base = parse_json(path, "its header", text), 8 + len(text)
    metadata = header.pop(METADATA, None)
    metadata = {} if metadata is None else metadata
    if not isinstance(metadata, dict) or not all(type(item) is str for item in metadata.values()):
        raise damaged(path, f"its {METADATA} does not map strings to strings")
    entries = {name: _entry(path, name, entry) for name, entry in header.items()}
    reached, previous = 0, ""
    for name, (_, _, start, end) in sorted(entries.items(), key=lambda item: item[1][2:]):
        if base + end > size:
            raise damaged(
                path,
                f"it is truncated, or the offsets are out of range: {name!r} ends at byte "
                f"{base + end:,} of {size:,}",
            )
        if start < reached:
            raise damaged(path, f"the offsets of {previous!r} and {name!r} overlap")
        if start > reached:
            raise damaged(path, f"the offsets leave a gap before {name!r}")
        reached, previous = end, name
    if base + reached < size:
        raise damaged(path, f"{size - base - reached:,} bytes follow the last tensor")
    return {
        n: Stored(shape, code, file, base + at) for n, (shape, code, at, _) in entries.items()
    }, metadata


def write(file: BinaryIO, values: Mapping[str, Value], metadata: Mapping[str, str]) -> None:
    """Write concrete values, aligned for use where the file is mapped.

    The format allows no gaps. So tensors of whole cache lines come first, and then the widest.
    """

    def rank(name: str) -> tuple[bool, int]:
        itemsize = values[name].dtype.itemsize
        return math.prod(values[name].shape) * itemsize % _CACHE_LINE != 0, -itemsize

    order = sorted(values, key=rank)
    header: dict[str, Any] = {METADATA: dict(metadata), **dict.fromkeys(values)}
    reached = 0
    for name in order:
        shape, dtype = [int(size) for size in values[name].shape], values[name].dtype
        if dtype not in _CODES:
            raise DTypeError(f"save: {name} is {dtype}, which safetensors lacks. Cast it first.")
        start, reached = reached, reached + math.prod(shape) * dtype.itemsize
        header[name] = {"dtype": _CODES[dtype], "shape": shape, "data_offsets": [start, reached]}
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % _CACHE_LINE)
    if len(text) > HEADER_LIMIT:
        raise ValueError(
            f"save: the header would take {len(text):,} bytes; the limit is {HEADER_LIMIT:,}. "
            "Store long lists of numbers as tensors."
        )
    file.write(len(text).to_bytes(8, "little") + text)
    for name in order:
        file.write(hosts.get().to_bytes(values[name]))
