"""Exports the three train steps for CUDA, into a folder with a script that times PyTorch too.

No GPU is needed here. Copy the folder to a machine that has one, with NumPy, PyTorch and
iree-base-runtime, and run `python FOLDER/compare.py` there.
"""

from __future__ import annotations

import argparse
import importlib
import itertools
import json
import shutil
import time
from pathlib import Path
from typing import Any

import models
import numpy as np
import slope_models
import workloads
from kit.steps import taken_apart
from workloads import Workload

import slope
from slope import nn, optim
from slope.nn import functional as F

HERE = Path(__file__).parent
SHARED = "measuring.py", "models.py", "torch_models.py", "worker.py", "workloads.py"
FULL = {
    kind: next(each for each in workloads.WORKLOADS.values() if each.kind == kind)
    for kind in ("mlp", "resnet", "transformer")
}
TINY = {"mlp": (5, 6, 7, 3), "resnet": (4, 9, 4, 8), "transformer": (1, 8, 5, 3, 2, 11)}


def step(model: Any, opt: Any, x: Any, y: Any) -> Any:
    def loss_of(model: Any) -> Any:
        return F.cross_entropy(model(x).flatten(0, -2), y.flatten())

    loss, grads = slope.value_and_grad(loss_of)(model)
    return *opt(model, grads), loss


def _model_and_optimiser(workload: Workload) -> tuple[Any, Any]:
    if workload.kind == "resnet":
        model = slope_models.ConvNet(importlib.import_module("resnet").Block, workload.sizes[2:])
        return model, optim.SGD(model, models.RATE, momentum=models.MOMENTUM)
    if workload.kind == "mlp":
        pairs = itertools.pairwise(workload.sizes[1:])
        model = nn.Sequential(*[x for pair in pairs for x in (nn.Linear(*pair), nn.ReLU())][:-1])
    else:
        layers, width, length, _, heads, vocabulary = workload.sizes
        model = slope_models.Transformer(layers, heads, length, vocabulary, width)
    return model, optim.Adam(model, lr=workloads.LR)


def export(workload: Workload, folder: Path, target: str) -> dict[str, Any]:
    """The weights are arguments, which the other machine generates, so the export stores none."""
    x, y, *_ = taken_apart(workload.kind, workloads.inputs(workload))
    model, opt = _model_and_optimiser(workload)
    slope.jit(step, "iree").export(folder / workload.kind, model, opt, x, y, target=target)
    # Each array of a new optimiser has one value throughout.
    values = [np.asarray(leaf).max().item() for leaf in slope.tree_flatten(opt)[0]]
    return {"workload": workload, "optimiser": values}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default="cuda-kit", type=Path)
    parser.add_argument("--target", default="cuda", help="an iree target, such as cuda:sm_86")
    parser.add_argument("--only", nargs="+", choices=FULL, default=list(FULL))
    parser.add_argument("--tiny", action="store_true", help="sizes for trying the scripts out")
    args = parser.parse_args()
    folder, index = args.folder, args.folder / "kit.json"
    if folder.exists() and not index.is_file() and (folder.is_file() or any(folder.iterdir())):
        parser.error(f"{folder} is neither empty nor a kit. Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    kit: dict[str, Any] = {"version": 1, "target": args.target, "steps": {}}
    index.write_text(json.dumps(kit))
    for path in (*(HERE / name for name in SHARED), *(HERE / "kit").glob("*.py")):
        shutil.copy(path, folder)
    for kind in args.only:
        workload, start = FULL[kind], time.perf_counter()
        workload = workload._replace(sizes=TINY[kind]) if args.tiny else workload
        kit["steps"][kind] = export(workload, folder, args.target)
        index.write_text(json.dumps(kit))
        print(f"exported {workload.name} in {time.perf_counter() - start:.0f} s", flush=True)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    print(f"{folder} takes {size / 2**20:.1f} MiB. Run `python {folder / 'compare.py'}`.")


if __name__ == "__main__":
    main()
