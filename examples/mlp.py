"""Train a classifier on handwritten digits, or on any data set in MNIST's format.

The default data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI
Machine Learning Repository), as bundled with scikit-learn. Fashion-MNIST, which works with --data,
is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research.
"""

from __future__ import annotations

import argparse
import math
import statistics
import time
from pathlib import Path

import cli
import idx
import numpy as np
from tqdm import tqdm

import slope
from slope import Tensor, nn, optim
from slope.backend import get_backend


@slope.jit(donate_argnums=(0, 1))
def train_step(
    model: nn.Module, opt: optim.Adam, x: Tensor, y: Tensor
) -> tuple[nn.Module, optim.Adam, Tensor]:
    loss, grads = slope.value_and_grad(lambda m: nn.functional.cross_entropy(m(x), y))(model)
    model, opt = opt(model, grads)
    return model, opt, loss


@slope.jit
def accuracy(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return (model(x).argmax(1) == y).float().mean()


def digits() -> tuple[np.ndarray, ...]:
    from sklearn.datasets import load_digits

    print("Data: handwritten digits by E. Alpaydin and C. Kaynak (UCI), from scikit-learn")
    images, labels = load_digits(return_X_y=True)
    test = np.arange(len(labels)) % 5 == 0
    return images[~test], labels[~test], images[test], labels[test]


def train(data: tuple[np.ndarray, ...], scale: float, epochs: int | None, batch: int) -> nn.Module:
    x, test_x = (slope.tensor(images, slope.float32).flatten(1) / scale for images in data[::2])
    y, test_y = (slope.tensor(labels, slope.int64) for labels in data[1::2])
    model = nn.Sequential(
        nn.Linear(x.shape[1], 512),
        nn.ReLU(),
        nn.Linear(512, 512),
        nn.ReLU(),
        nn.Linear(512, int(y.max()) + 1),
    )
    opt = optim.Adam(model)

    batch = min(batch, len(x))
    per_epoch = len(x) // batch
    steps = per_epoch * (epochs or max(4, min(40, math.ceil(400 / per_epoch))))
    times = []
    with tqdm(range(steps), desc=f"Training on {get_backend().name}", unit="step") as bar:
        for step in bar:
            if step % per_epoch == 0:
                order = slope.randperm(len(x))
            rows = order[step % per_epoch * batch :][:batch]
            images, labels = x[rows], y[rows]
            opt.lr = 2e-3 * (1 - step / steps)  # a float is traced, so this does not recompile
            start = time.perf_counter()
            model, opt, loss = train_step(model, opt, images, labels)
            times.append(time.perf_counter() - start)
            bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
    print(f"Test accuracy: {accuracy(model, test_x, test_y):.2%}")
    typical = 1e3 * statistics.median(times)
    print(f"Step time: {typical:.2f} ms (the first, which compiles: {times[0]:.2f} s)")
    return model


def export(model: nn.Module, scale: float, folder: Path, image: np.ndarray, label: int) -> None:
    """Write the classifier as a package that needs no Slope, and beside it an image to try."""

    def classify(images: Tensor) -> tuple[Tensor, Tensor]:
        logits = model(images.flatten(1) / scale)
        return logits.argmax(1), logits.softmax(1)

    images = image[None].astype(np.float32)
    dynamic = {"images": {0: "batch"}} if get_backend().dynamic_shapes else None
    folder = slope.jit(classify, dynamic_dims=dynamic).export(
        folder, images, output_names=["labels", "probabilities"]
    )
    np.save(sample := folder.with_name(f"{folder.name}-sample.npy"), images)
    print(f"Exported to {folder}. The image in {sample.name} has the label {label}.")


def note_absent_backends() -> None:
    """Say why a backend that is installed, and might be faster, is passed over."""
    for name in slope.backends():
        try:
            get_backend(name)
        except slope.errors.PlatformError as error:
            print(f"Note: {error}")
        except slope.errors.BackendError:
            pass  # the automatic choice warns of a broken one


def main(args: argparse.Namespace) -> None:
    if not args.backend:
        note_absent_backends()
    data = idx.load(args.data) if args.data else digits()
    scale = max(float(data[0].max()), 1.0)
    model = train(data, scale, args.epochs, args.batch_size)
    if args.export:
        export(model, scale, args.export, data[2][-1], data[3][-1])


if __name__ == "__main__":
    options = cli.parser(__doc__)
    options.add_argument("--data", metavar="DIR", help="a folder of four IDX files, gzipped or not")
    options.add_argument("--epochs", type=cli.positive)
    options.add_argument("--batch-size", type=cli.positive, default=128)
    options.add_argument("--export", type=Path, metavar="DIR", help="write it to run without Slope")
    cli.run(options, main)
