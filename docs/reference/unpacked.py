"""Shows griffe the names that core defines as `a, b = ...`, which it skips when reading source."""

import ast
from inspect import isfunction
from typing import Any

import griffe


class Unpacked(griffe.Extension):
    """Imports each such name, for its docstring."""

    def on_module_members(self, *, node: Any, mod: griffe.Module, **_: Any) -> None:
        """Add the names to a module that has just been read."""
        if not mod.path.startswith(("slope._base.", "slope._primitives.", "slope.nn.")):
            return
        for statement in node.body:
            if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Tuple):
                for target in statement.targets[0].elts:
                    if not isinstance(target, ast.Name):  # such as `div.traits`
                        continue
                    value = griffe.dynamic_import(f"{mod.path}.{target.id}")
                    text = griffe.Docstring(value.__doc__ or "") if isfunction(value) else None
                    mod.set_member(target.id, griffe.Attribute(target.id, docstring=text))
