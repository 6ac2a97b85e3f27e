"""Neural-network layers, with PyTorch's names, arguments and initialisation."""

from slope.nn import functional
from slope.nn._layers import CrossEntropyLoss, Linear, ReLU, Sequential
from slope.nn._module import Module

__all__ = ["CrossEntropyLoss", "Linear", "Module", "ReLU", "Sequential", "functional"]
