"""The train steps in PyTorch, on a CUDA device if the exports are for one, and else on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import models
import steps
import torch
import torch.nn.functional as F
import torch_models
import workloads
from torch import nn

ON_GPU = steps.index()["target"].startswith("cuda")

torch.backends.cudnn.benchmark = True
# Slope computes in float32. By default, cuDNN would round operands to TF32's 10 bits.
torch.backends.cudnn.allow_tf32 = False


class Loss:
    """A loss that stays on the device until it is looked at."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._tensor.cpu().numpy()


class Graphed:
    """A step that is replayed as one CUDA graph, after the warm-up that this needs."""

    def __init__(self, step: Callable[[], Any]) -> None:
        self._step, self._warm_ups, self._graph, self._loss = step, 2, None, None

    def __call__(self) -> Any:
        if self._warm_ups:
            self._warm_ups -= 1
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                loss = self._step()
            torch.cuda.synchronize()
            return loss
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                self._loss = self._step()
        self._graph.replay()
        return self._loss


def _loss(model: Any, x: Any, y: Any) -> Any:
    return F.cross_entropy(model(x).flatten(0, -2), y.flatten())


def _model(kind: str, x: Any, state: Any, *settings: Any) -> nn.Module:
    if kind == "resnet":
        return torch_models.ConvNet(torch_models.Residual, *settings)
    if kind == "transformer":
        return torch_models.Transformer(*settings, x.shape[1], *state["tokens.weight"].shape)
    linears = (nn.Linear(*w.shape[::-1]) for w in state.values() if w.ndim == 2)
    return nn.Sequential(*[each for linear in linears for each in (linear, nn.ReLU(True))][:-1])


def forms(mode: str, kind: str, arrays: list[Any]) -> Iterator[Callable[[], Any]]:
    """`mode` is "eager" or "compile", and either may be followed by "+graph"."""
    device, graphed = "cuda" if ON_GPU else "cpu", mode.endswith("+graph")
    inputs = steps.taken_apart(kind, arrays)
    x, y, state, *settings = workloads.converted(inputs, lambda x: torch.tensor(x, device=device))
    for channels_last in (False, True) if kind == "resnet" else (False,):
        model = _model(kind, x, state, *settings).to(device)
        model.load_state_dict(state)
        if channels_last:
            model, x = (each.to(memory_format=torch.channels_last) for each in (model, x))
        if kind == "resnet":
            opt = torch.optim.SGD(model.parameters(), models.RATE, models.MOMENTUM, fused=True)
        else:
            opt = torch.optim.Adam(model.parameters(), workloads.LR, fused=True, capturable=graphed)
        loss_of = torch_models.maybe_compile(mode.startswith("compile"), _loss)
        step = torch_models.training(loss_of, opt, model, x, y)
        step = Graphed(step) if graphed else step
        yield lambda step=step: Loss(step())


def finish(result: Any) -> Any:
    if ON_GPU:
        torch.cuda.synchronize()
    return result
