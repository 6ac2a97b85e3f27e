"""Optimisers. Each is a pytree of its state: `model, opt = opt(model, grads)` takes one step."""

from slope.optim._optimizers import SGD, Adam, Optimizer

__all__ = ["SGD", "Adam", "Optimizer"]
