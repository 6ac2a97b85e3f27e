"""The MLP demo, run as a user would."""

import gzip
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

DEMO = Path(__file__).parent.parent / "examples" / "mlp.py"
FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


def demo(*args):
    return subprocess.run([sys.executable, DEMO, *map(str, args)], capture_output=True, text=True)


def accuracy(*args):
    done = demo(*args)
    assert done.returncode == 0, done.stderr
    assert "Step time" in done.stdout and "PortingWarning" not in done.stderr
    return float(re.search(r"Test accuracy: ([\d.]+)%", done.stdout)[1])


@pytest.mark.sweep
@pytest.mark.skipif(not FASHION.exists(), reason="needs the Fashion-MNIST files")
def test_fashion_mnist(backend):
    assert accuracy("--backend", backend, "--data", FASHION) >= 87


@pytest.fixture
def folder(tmp_path):
    """Images whose one bright row is the label, in files named and packed as mirrors have them."""
    labels = np.arange(60, dtype=np.uint8) % 3
    images = np.repeat(np.eye(3, dtype=np.uint8)[labels, :, None] * 255, 4, axis=2)

    def encoded(array):
        return (
            bytes([0, 0, 8, array.ndim])
            + struct.pack(f">{array.ndim}I", *array.shape)
            + array.tobytes()
        )

    folder = tmp_path / "my données"
    (folder / "t10k-labels-idx1-ubyte").mkdir(parents=True)
    (folder / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(encoded(images)))
    (folder / "train-labels.idx1-ubyte").write_bytes(encoded(labels))
    (folder / "t10k-images-idx3-ubyte.gz").write_bytes(encoded(images))
    (folder / "t10k-labels-idx1-ubyte" / "t10k-labels-idx1-ubyte").write_bytes(encoded(labels))
    return folder


def test_idx_files(folder):
    assert accuracy("--backend", "numpy", "--data", folder, "--epochs", 10) == 100


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("train-images-idx3-ubyte.gz", lambda data: data[:-9], "is damaged"),
        ("train-labels.idx1-ubyte", lambda data: data[:-1], "header promises 60"),
        ("train-labels.idx1-ubyte", lambda data: b"<html>", "not an IDX file"),
        ("train-labels.idx1-ubyte", None, "train-labels-idx1-ubyte"),
    ],
)
def test_bad_files(folder, name, damage, message):
    data = (folder / name).read_bytes()
    (folder / name).unlink()
    if damage:
        (folder / name).write_bytes(damage(data))
    done = demo("--data", folder)
    assert done.returncode == 1
    assert message in done.stderr and "Traceback" not in done.stderr
