"""Reads a data set in the IDX format of MNIST, gzipped or not."""

from __future__ import annotations

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np


def read(path: Path, ndim: int) -> np.ndarray:
    """The unsigned bytes in one IDX file."""
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):  # by content, since browsers unpack a file and keep its name
        try:
            data = gzip.decompress(data)
        except (EOFError, OSError, zlib.error) as error:
            raise ValueError(f"{path} is damaged ({error}). Download it again.") from None
    start = 4 + 4 * ndim
    if data[:4] != bytes([0, 0, 8, ndim]) or len(data) < start:
        raise ValueError(f"{path} is not an IDX file of bytes in {ndim} dimension(s).")
    shape = struct.unpack(f">{ndim}I", data[4:start])
    if len(data) - start != math.prod(shape):
        raise ValueError(
            f"{path} has {len(data) - start} bytes of data, but its header promises "
            f"{math.prod(shape)}. Download it again."
        )
    return np.frombuffer(data, np.uint8, offset=start).reshape(shape)


def load(folder: str | Path) -> tuple[np.ndarray, ...]:
    """The training images and labels, and then the test images and labels."""
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder. Name the one that holds the four IDX files.")
    # Mirrors write both "images-idx3" and "images.idx3", and some unpack each file into a folder.
    files = sorted(
        path for pattern in ("*", "*ubyte/*") for path in folder.glob(pattern) if path.is_file()
    )
    arrays = []
    for part in ("train", "(t10k|test)"):
        for what, ndim in (("images", 3), ("labels", 1)):
            pattern = rf"([^.].*-)?{part}-{what}[-.]idx{ndim}-ubyte"
            found = [path for path in files if re.fullmatch(rf"{pattern}(\.gz)?", path.name, re.I)]
            usual = f"{'train' if part == 'train' else 't10k'}-{what}-idx{ndim}-ubyte"
            if len({path.name.removesuffix(".gz").replace(".", "-") for path in found}) != 1:
                raise ValueError(
                    f"{folder} must hold one file like {usual}[.gz], but has {len(found)}."
                )
            arrays.append(read(found[0], ndim))
        if len(arrays[-2]) != len(arrays[-1]) or not arrays[-2].size:
            raise ValueError(f"{folder} has {len(arrays[-2])} images for {len(arrays[-1])} labels.")
    if arrays[0].shape[1:] != arrays[2].shape[1:]:
        raise ValueError(
            f"{folder} has images of two sizes, {arrays[0].shape[1:]} and {arrays[2].shape[1:]}."
        )
    return tuple(arrays)
