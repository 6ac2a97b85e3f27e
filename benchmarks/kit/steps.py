"""What every library needs to know of the kit's train steps."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


def index() -> Any:
    """The target, and for each step its workload and the optimiser's first values."""
    return json.loads((HERE / "kit.json").read_text())


def taken_apart(kind: str, inputs: list[Any]) -> list[Any]:
    """A workload's inputs as the batch, its labels, a state dict and then any settings."""
    if kind != "mlp":
        return inputs
    x, y, *weights = inputs
    names = (f"{i // 2 * 2}.{'bias' if i % 2 else 'weight'}" for i in range(len(weights)))
    return [x, y, dict(zip(names, weights, strict=True))]
