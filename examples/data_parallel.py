"""Train a classifier of digits on several processes: mpiexec -n 2 python data_parallel.py.

It also runs without mpiexec, and reaches the same weights on any number of ranks. The data is
"Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine Learning
Repository), as bundled with scikit-learn.
"""

from __future__ import annotations

import argparse

import cli
from sklearn.datasets import load_digits

import slope
import slope_mpi as mpi
from slope import Tensor, nn, optim


@slope.jit
def gradient(model: nn.Module, x: Tensor, y: Tensor) -> tuple[Tensor, nn.Module]:
    return slope.value_and_grad(lambda m: nn.functional.cross_entropy(m(x), y))(model)


@slope.jit(donate_argnums=(0, 1))
def update(model: nn.Module, opt: optim.SGD, grads: nn.Module) -> tuple[nn.Module, optim.SGD]:
    return opt(model, grads)


def main(args: argparse.Namespace) -> None:
    images, labels = load_digits(return_X_y=True)
    x, y = slope.tensor(images / 16, slope.float32), slope.tensor(labels)
    held_out = slope.arange(len(y)) % 5 == 0
    train = x[~held_out], y[~held_out]
    test_x, test_y = mpi.shard((x[held_out], y[held_out]))

    mpi.manual_seed(args.seed)
    model = mpi.broadcast(nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10)))
    opt = optim.SGD(model, lr=0.1, momentum=0.9)
    for epoch in range(1, args.epochs + 1):
        for batch, count in mpi.batches(train, args.batch_size, seed=epoch):
            loss, grads = mpi.all_reduce(gradient(model, *batch), "mean", weight=count)
            model, opt = update(model, opt, grads)
        right = (model(test_x).argmax(1) == test_y).float().mean()
        accuracy = mpi.all_reduce(right, "mean", weight=len(test_y))
        if mpi.rank() == 0:
            print(f"Epoch {epoch}: last loss {loss:.3f}, test accuracy {accuracy:.2%}")


if __name__ == "__main__":
    options = cli.parser(__doc__)
    options.add_argument("--epochs", type=cli.positive, default=10)
    options.add_argument("--batch-size", type=cli.positive, default=64, help="over all ranks")
    cli.run(options, main)
