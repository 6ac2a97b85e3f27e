"""Optimisers. Each is a pytree of its state: `model, opt = opt(model, grads)` takes one step."""

from slope.optim import swa_utils
from slope.optim._accumulation import accumulate
from slope.optim._clipping import clip_grad_norm, clip_grad_value
from slope.optim._optimizer import Optimizer
from slope.optim._rules import SGD, Adam, AdamW, RMSprop
from slope.optim._schedules import cosine_decay, step_decay, warmup

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "accumulate",
    "clip_grad_norm",
    "clip_grad_value",
    "cosine_decay",
    "step_decay",
    "swa_utils",
    "warmup",
]
