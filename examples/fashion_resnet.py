"""Train a small ResNet on Fashion-MNIST. Run it again to resume from its last checkpoint.

Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research. Debian and
Ubuntu have it in the package dataset-fashion-mnist.
"""

from __future__ import annotations

import argparse
import zlib
from pathlib import Path

import cli
import idx
import numpy as np
from matplotlib.figure import Figure
from resnet import Block
from tqdm import trange

import slope
from slope import Tensor, nn, optim
from slope.nn import functional as F


def small_resnet(height: int, width: int, classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, bias=False),
        nn.MaxPool2d(2),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        Block(16, 16),
        Block(16, 48, stride=2),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(48 * ((height + 2) // 4) * ((width + 2) // 4), classes),
    )


def logits(model: nn.Module, images: Tensor) -> Tensor:
    out: Tensor = model(images[:, None] / 128 - 0.5)
    return out


@slope.jit(donate_argnums=(0, 1))
def train_step(
    model: nn.Module, opt: optim.AdamW, images: Tensor, labels: Tensor
) -> tuple[nn.Module, optim.AdamW, Tensor]:
    # Calling the model updates its batch-norm statistics, although that happens inside `grad`.
    loss, grads = slope.value_and_grad(lambda m: F.cross_entropy(logits(m, images), labels))(model)
    return *opt(model, grads), loss


def accuracy(model: nn.Module, images: np.ndarray, labels: np.ndarray) -> float:
    predict = slope.jit(lambda model, batch: logits(model, batch).argmax(1))
    found = [predict(model, images[i : i + 250]).numpy() for i in range(0, len(images), 250)]
    return float(np.mean(np.concatenate(found) == labels))


def plot(losses: list[float], path: Path) -> None:
    figure, window = Figure(figsize=(7, 4), layout="tight"), min(50, len(losses))
    axes, steps = figure.subplots(), np.arange(1, len(losses) + 1)
    axes.plot(steps, losses, alpha=0.3, label="each step")
    smooth = np.convolve(losses, np.ones(window) / window, "valid")
    axes.plot(steps[window - 1 :], smooth, label=f"mean of the last {window}")
    axes.set(xlabel="step", ylabel="training loss", yscale="log")
    axes.legend()
    figure.savefig(path)


def main(args: argparse.Namespace) -> None:
    images, labels, test_images, test_labels = idx.load(args.data)
    size = min(args.batch_size, len(images))
    per_epoch, seed = len(images) // size, args.seed % 2**64
    steps, losses = args.epochs * per_epoch, []
    model = small_resnet(images.shape[1], images.shape[2], int(labels.max()) + 1)
    schedule = optim.warmup(optim.cosine_decay(args.lr, steps - steps // 5), steps // 5, 0.04)
    opt = optim.AdamW(model, schedule, weight_decay=0.05)

    args.out.mkdir(parents=True, exist_ok=True)
    path = args.out / "checkpoint.safetensors"
    run = {name: getattr(args, name) for name in ("epochs", "batch_size", "lr", "seed")}
    run["data"] = zlib.crc32(images.tobytes() + labels.tobytes())
    if path.exists():
        saved = slope.load(path)
        if changed := [name for name in run if saved.get("run", {}).get(name) != run[name]]:
            raise ValueError(
                f"{path} is from a run that differs in {', '.join(changed)}. Repeat that run's "
                "options, or name another --out."
            )
        model.load_state_dict(saved["model"])
        opt.load_state_dict(saved["opt"])
        slope.set_rng_state(saved["rng"])
        losses = saved["losses"].tolist()
        print(f"resuming after step {len(losses)} of {steps}")

    for step in (bar := trange(len(losses), steps, initial=len(losses), total=steps, unit="step")):
        # The order depends only on the epoch, so a resumed run sees the same batches.
        epoch, number = divmod(step, per_epoch)
        batch = np.random.default_rng([seed, epoch]).permutation(len(images))[number * size :][
            :size
        ]
        model, opt, loss = train_step(model, opt, images[batch], labels[batch])
        losses.append(loss.item())
        bar.set_postfix(epoch=epoch + 1, loss=f"{losses[-1]:.3f}", refresh=False)
        if len(losses) % args.save_every == 0 or len(losses) == steps:
            progress = {"rng": slope.get_rng_state(), "losses": slope.tensor(losses), "run": run}
            slope.save({"model": model, "opt": opt, **progress}, path)

    plot(losses, args.out / "loss.png")
    print(f"test accuracy {accuracy(model.eval(), test_images, test_labels):.2%}")
    print(f"the checkpoint and a plot of the loss are in {args.out}")


if __name__ == "__main__":
    options = cli.parser(__doc__)
    options.add_argument("--data", default="/usr/share/datasets/fashion-mnist", metavar="DIR")
    options.add_argument("--out", type=Path, default=Path("fashion-run"), metavar="DIR")
    options.add_argument("--epochs", type=cli.positive, default=3)
    options.add_argument("--batch-size", type=cli.positive, default=64)
    options.add_argument("--lr", type=cli.not_negative, default=4e-3)
    options.add_argument("--save-every", type=cli.positive, default=100, metavar="STEPS")
    cli.run(options, main)
