"""The workloads of precision.py, on Slope's backends, in PyTorch and in llama.cpp."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import models
import numpy as np

Forms = Iterator[Callable[[], Any]]
PROMPT, ANSWER = 256, 64  # tokens
_TOKENS = np.random.default_rng(0).integers(1000, 20_000, PROMPT).tolist()


class _Later:
    """A result that is made float32 only when it is checked."""

    def __init__(self, result: Any) -> None:
        self._result = result

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self._result.float().numpy()


def product(variant: str, dtype: str, side: int) -> Forms:
    """The second operand lies either way round."""
    a, b = np.random.default_rng(0).integers(-128, 128, (2, side, side)).astype(np.float32)
    library = importlib.import_module("torch" if variant == "torch" else "slope")
    x, y, turned = (library.tensor(m).to(getattr(library, dtype)) for m in (a, b, b.T.copy()))
    if variant == "torch":
        fn = library._int_mm if dtype == "int8" else library.matmul
        yield lambda: _Later(fn(x, y))
        yield lambda: _Later(fn(x, turned.T))
    else:
        fn = library.jit(lambda x, y: x.int() @ y.int() if dtype == "int8" else x @ y, variant)
        yield lambda: _Later(fn(x, y))


def step(variant: str, autocast: bool, *sizes: int) -> Forms:
    """The transformer of the main benchmark."""
    arrays = models.transformer(*sizes)
    if variant.startswith("torch"):
        import torch
        import torch_models
        import workloads

        x, y, state, *rest = workloads.converted(arrays, torch.tensor)
        yield from torch_models.transformer(variant != "torch", x, y, state, *rest, autocast)
    else:
        import with_slope

        import slope

        (call,) = with_slope.forms(variant, "transformer", arrays)
        yield slope.autocast("cpu", enabled=autocast)(call)


def _in_llama_cpp(folder: Path, room: int) -> Iterator[tuple[Any, Any]]:
    import llama_cpp
    from llama_cpp import Llama

    threads = len(os.sched_getaffinity(0))
    for flash in True, False:
        settings = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": flash}
        # A mapped file would stay in memory beside the weights that it repacks.
        model = Llama(
            str(folder / "model.gguf"), n_ctx=room, use_mmap=False, verbose=False, **settings
        )

        def feed(tokens: list[int], model: Any = model) -> Any:
            model.eval(tokens)
            logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
            return np.ctypeslib.as_array(logits, (model.n_vocab(),))

        yield model.reset, feed


def _in_slope(backend: str, folder: Path, room: int, precision: str) -> tuple[Any, Any]:
    import slope_models  # noqa: F401  # it puts the examples on the path

    import slope
    from slope import nn

    slope.set_backend(backend)
    chat, decoding = map(importlib.import_module, ("chat", "decoding"))
    with nn.init.skip():
        model = chat.Llama(json.loads((folder / "config.json").read_text()))
        model = model.bfloat16() if precision == "bfloat16" else nn.quantize(model, precision)
    decoder = decoding.Decoder(slope.load(folder, into=model), room)
    return decoder.cached.clear, decoder.feed


def llama(variant: str, folder: str, precision: str, room: int, at_once: bool) -> Forms:
    """A call reads a prompt, or else is given an answer's tokens one by one."""
    pieces = [_TOKENS] if at_once else [[token] for token in _TOKENS[:ANSWER]]
    if variant == "llama.cpp":
        sessions: Any = _in_llama_cpp(Path(folder), room)
    else:
        sessions = [_in_slope(variant, Path(folder), room, precision)]
    for forget, feed in sessions:

        def call(forget: Any = forget, feed: Any = feed) -> Any:
            forget()
            for piece in pieces:
                logits = feed(piece)
            return logits

        yield call


def forms(variant: str, kind: str, settings: list[Any]) -> Forms:
    return globals()[kind](variant, *settings)


def finish(result: Any) -> Any:
    return result
