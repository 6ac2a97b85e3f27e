"""Finds a pretrained model's files, in a folder or on Hugging Face."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

_FILES = (
    "config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
)


def folder(model: str | Path, files: tuple[str, ...] = _FILES) -> Path:
    """That folder if there is one, or else the downloaded files of the model of that name."""
    if (path := Path(model).expanduser()).is_dir():
        return path
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(str(model), allow_patterns=list(files)))
    except Exception as error:  # the hub's errors have no common base
        reason = str(error).strip().partition("\n")[0]
        raise OSError(f"{model} is not a folder, and could not be downloaded: {reason}") from None


def settings(path: Path, **expected: Any) -> dict[str, Any]:
    """A JSON file such as config.json, in which the `expected` keys may have no other values."""
    try:
        found: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON ({error}).") from None
    for key, value in expected.items():
        # The kind of model must be stated; any other setting may be left at its default.
        actual = found.get(key, None if key in ("model_type", "architecture") else value)
        if actual != value:
            raise ValueError(f"{path} has {key}={actual!r}, but this example needs {value!r}.")
    return found


def tokenizer(path: Path) -> Any:
    """The tokenizer in a model's folder."""
    from tokenizers import Tokenizer

    text = (path / "tokenizer.json").read_text(encoding="utf-8-sig")
    try:
        loaded = Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing more specific
        raise ValueError(f"{path / 'tokenizer.json'} is not a tokenizer ({error}).") from None
    loaded.no_truncation()
    loaded.no_padding()
    return loaded
