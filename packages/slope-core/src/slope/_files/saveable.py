"""What `save` knows of modules and optimisers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class Saveable:
    """An object that is saved as its state dict, rather than as a pytree."""

    __slots__ = ()

    def state_dict(self) -> Mapping[str, Any]:
        """Its contents, by name."""
        raise NotImplementedError
