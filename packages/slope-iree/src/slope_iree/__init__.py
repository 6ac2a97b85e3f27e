"""Slope's IREE backend."""

from slope_iree._backend import IreeBackend
from slope_iree._builder import Operand

__all__ = ["IreeBackend", "Operand"]
