"""Counts the model files of `transformers` that use no name of PyTorch's that Slope lacks.

`python tests/porting/name_count.py` prints the count, and the missing names by their use.
"""

import ast
import collections
import functools
import importlib.util
from pathlib import Path

import torch

import slope

# What serves several machines, a GPU or one of PyTorch's compilers.
PLUMBING = {"distributed", "cuda", "backends", "jit", "compile", "compiler", "_dynamo", "fx"}
PLUMBING |= {"onnx", "export", "is_cuda"}
# Where the receiver is not known, a name of a tensor's counts unless these have it too.
PYTHONS = {name for kind in (str, list, dict, set) for name in dir(kind)}


def model_files():
    folder = Path(importlib.util.find_spec("transformers").origin).parent
    return sorted(folder.glob("models/*/modeling_*.py"))


def _imported(tree):
    """The dotted name that each imported name stands for."""
    found = {}
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if isinstance(node, ast.ImportFrom):
                found[alias.asname or alias.name] = f"{'.' * node.level}{node.module}.{alias.name}"
            else:
                first = alias.name.split(".")[0]
                found[alias.asname or first] = alias.name if alias.asname else first
    return found


def _dotted(node, imported):
    if isinstance(node, ast.Attribute):
        return (before := _dotted(node.value, imported)) and f"{before}.{node.attr}"
    return imported.get(node.id) if isinstance(node, ast.Name) else None


def names_in(source):
    """Those of PyTorch that a file uses. A method or attribute of a tensor is `torch.Tensor.x`."""
    tree = ast.parse(source)
    imported, found = _imported(tree), set()
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    inner = {id(node.value) for node in attributes}
    called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    own = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    own |= {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    for node in ast.walk(tree):
        if name := _dotted(node, imported):
            if name.startswith("torch.") and id(node) not in inner:
                found.add(name)
        elif isinstance(node, ast.Attribute) and node.attr not in own | PYTHONS:
            holder = getattr(node.value, "attr", getattr(node.value, "id", ""))
            member = getattr(torch.Tensor, node.attr, None)
            fits = member is not None and callable(member) == (id(node) in called)
            if fits and not holder.endswith(("self", "config")):
                found.add(f"torch.Tensor.{node.attr}")
    return {name for name in found if PLUMBING.isdisjoint(name.split("."))}


def lacks(name):
    absent = object()
    parts = name.split(".")[1:]
    return functools.reduce(lambda x, part: getattr(x, part, absent), parts, slope) is absent


def missing():
    """For each model file, the names that it uses and Slope lacks."""
    return {x.name: set(filter(lacks, names_in(x.read_text("utf-8")))) for x in model_files()}


if __name__ == "__main__":
    files = missing()
    for name, count in collections.Counter(n for x in files.values() for n in x).most_common():
        print(count, name)
    print(f"{sum(not names for names in files.values())} of {len(files)} files lack nothing")
