"""Classify images with ResNet-18.

The default weights are timm's, from "ResNet strikes back" by Wightman, Touvron and Jégou. The names
of ImageNet's classes come from the settings of microsoft/resnet-50.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

import cli
import hub
import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

import slope
from slope import Tensor, nn
from slope.nn import functional as F

MODEL, LABELS = "timm/resnet18.a1_in1k", "microsoft/resnet-50"


class Block(nn.Module):
    """Two convolutions, added to their input."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride != 1 or inputs != outputs:
            shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        out = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(out)) + self.downsample(x))


class ResNet18(nn.Module):
    """From `(batch, 3, height, width)` to logits."""

    def __init__(self, classes: int = 1000) -> None:
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128, 2), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256, 2), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512, 2), Block(512, 512))
        self.fc = nn.Linear(512, classes)

    def forward(self, x: Tensor) -> Any:
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))


def load(folder: Path) -> tuple[ResNet18, dict[str, Any]]:
    """The model in a folder, ready to evaluate, and how it wants its images."""
    config = hub.settings(folder / "config.json", architecture="resnet18")
    with nn.init.skip():
        model = ResNet18(config["num_classes"])
    slope.load(folder, into=model)
    return model.eval(), config["pretrained_cfg"]


def read_image(path: Path, wanted: dict[str, Any]) -> Tensor:
    """The middle of a picture, upright and on white, as a normalised batch of one."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip instead of scaling
        image = Image.fromarray((np.asarray(image) // 257).astype(np.uint8))
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    side, size = min(image.size) * wanted["crop_pct"], wanted["input_size"][-1]
    left, top = (image.width - side) / 2, (image.height - side) / 2
    box = left, top, left + side, top + side
    pixels = np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BICUBIC, box))
    scaled = (slope.tensor(pixels) / 255 - slope.tensor(wanted["mean"])) / slope.tensor(
        wanted["std"]
    )
    return scaled.permute(2, 0, 1)[None]


def class_names(source: str, count: int) -> list[str]:
    """The `id2label` of a model's config.json. Without it, classes go by their numbers."""
    try:
        names = hub.settings(hub.folder(source, ("config.json",)) / "config.json").get(
            "id2label", {}
        )
        if len(names) != count:
            raise ValueError(f"{source} names {len(names)} classes, not {count}.")
    except (OSError, ValueError) as error:
        print(f"showing class numbers, because {error}", file=sys.stderr)
        names = {}
    return [names.get(str(number), f"class {number}") for number in range(count)]


def main(args: argparse.Namespace) -> None:
    model, wanted = load(hub.folder(args.model))
    names, classify = class_names(args.labels, model.fc.out_features), slope.jit(model)
    for path in tqdm(args.images, unit="image", leave=False):
        chances, classes = classify(read_image(path, wanted))[0].softmax(0).topk(min(5, len(names)))
        tqdm.write(str(path))
        for chance, number in zip(chances.tolist(), classes.tolist(), strict=True):
            tqdm.write(f"  {chance:6.1%}  {names[number]}")


if __name__ == "__main__":
    options = cli.parser(__doc__, MODEL)
    options.add_argument("images", type=Path, nargs="+")
    options.add_argument("--labels", default=LABELS, help="a model whose config.json names classes")
    cli.run(options, main)
