"""Refuses a PyTorch whose compiler interfaces, which are private, may not be those used here."""

import torch

SUPPORTED = "2.13"

if torch.__version__.split(".")[:2] != SUPPORTED.split("."):
    raise ImportError(
        f"slope-torch supports PyTorch {SUPPORTED}, but this is PyTorch {torch.__version__}. Run "
        f"`pip install 'torch=={SUPPORTED}.*'`, or install a release of slope-torch made for yours."
    )
