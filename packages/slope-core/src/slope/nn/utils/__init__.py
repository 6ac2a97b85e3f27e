"""The parts of `torch.nn.utils` that models use. To clip gradients, see `slope.optim`."""

from slope.nn.utils import parametrizations, parametrize, rnn
from slope.nn.utils._weight_norm import remove_weight_norm, weight_norm

__all__ = ["parametrizations", "parametrize", "remove_weight_norm", "rnn", "weight_norm"]
