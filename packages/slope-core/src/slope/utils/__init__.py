"""What PyTorch keeps in `torch.utils` and models use."""

from slope.utils import checkpoint

__all__ = ["checkpoint"]
