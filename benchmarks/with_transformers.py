"""Models from `transformers`: eager, under `torch.compile`, and in ONNX Runtime."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers_models

torch.set_flush_denormal(True)


def _compiled(variant: str, model: Any, frozen: bool) -> Any:
    """`variant` is "eager", "inductor", or one of Slope's backends."""
    if variant == "eager":
        return model
    if variant == "inductor":
        return torch.compile(model, options={"freezing": frozen})
    return torch.compile(model, backend="slope", options={"backend": variant, "freeze": frozen})


def _inference(model: Any, inputs: list[Any]) -> Callable[[], Any]:
    return torch.no_grad()(lambda: model(*inputs))


def _training(variant: str, model: Any, inputs: list[Any]) -> Callable[[], Any]:
    """An AdamW step. Its rate is small, so that rounding does not lead the libraries apart."""
    opt = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)
    compiled = _compiled(variant, model.train(), frozen=False)

    def step() -> Any:
        opt.zero_grad()
        loss = (compiled(*inputs) - 1).square().mean()
        loss.backward()
        opt.step()
        return loss.detach()

    return step


def _onnx_files(name: str, sizes: list[int]) -> Iterator[Path]:
    """The model as exported with each form of attention, and after the transformer optimiser."""
    from onnxruntime.transformers import optimizer

    folder = Path(os.environ["SLOPE_CACHE"]).with_name("onnx") / "-".join([name, *map(str, sizes)])
    family = transformers_models.RECIPES[name].family
    if not folder.exists():
        (unfinished := folder.with_suffix(".part")).mkdir(parents=True, exist_ok=True)
        # PyTorch's exporter fails on T5 with fused attention.
        for attention in {"": [None], "t5": ["eager"]}.get(family, ["eager", "sdpa"]):
            model, inputs = transformers_models.build(name, sizes, attention)
            plain = unfinished / f"{attention}.onnx"
            torch.onnx.export(model, tuple(inputs), plain, external_data=False, verbose=False)
            if family:
                config = model.model.config
                shape = {"num_heads": config.num_attention_heads, "hidden_size": config.hidden_size}
                fused = optimizer.optimize_model(str(plain), family, opt_level=0, **shape)
                fused.save_model_to_file(str(unfinished / f"{attention}-optimised.onnx"))
        unfinished.rename(folder)
    yield from sorted(folder.glob("*.onnx"))


def _in_onnx_runtime(file: Path, inputs: list[Any]) -> Callable[[], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    # An idle session's threads would otherwise spin while another form is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file, options)
    feed = {each.name: x.numpy() for each, x in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)[0]


def forms(variant: str, kind: str, sizes: list[int]) -> Iterator[Callable[[], Any]]:
    """`kind` is a model's name, which may end in "_step" or "_unfrozen"."""
    name, _, use = kind.partition("_")
    model, inputs = transformers_models.build(name, sizes)
    if variant == "onnxruntime":
        yield from (_in_onnx_runtime(file, inputs) for file in _onnx_files(name, sizes))
    elif use == "step":
        yield _training(variant, model, inputs)
    else:
        yield _inference(_compiled(variant, model, frozen=not use), inputs)


def finish(result: Any) -> Any:
    return result
