"""Keeps a module's docstring from being repeated above each group of its names."""

from typing import Any

import griffe

GROUPED = ("slope.backend", "slope.extend", "slope.primitives")


class Grouped(griffe.Extension):
    """Drops the docstrings of those modules, which their pages introduce."""

    def on_module_members(self, *, mod: griffe.Module, **_: Any) -> None:
        """Edit a module that has just been read."""
        if mod.path in GROUPED:
            mod.docstring = None
