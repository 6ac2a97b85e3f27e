"""The command line that the examples share."""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Callable

import slope


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def not_negative(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"{text!r} must be 0 or more")
    return float(text)


def parser(description: str | None, model: str | None = None) -> argparse.ArgumentParser:
    """A parser with the options that every example has. `model` is the default for --model."""
    new = argparse.ArgumentParser(description=description)
    if model:
        new.add_argument(
            "--model", default=model, help="a folder, or a name on Hugging Face; default: " + model
        )
    new.add_argument("--backend", choices=slope.backends(), help="default: the fastest installed")
    new.add_argument("--seed", type=int, default=0)
    return new


def run(options: argparse.ArgumentParser, main: Callable[[argparse.Namespace], None]) -> None:
    """Call `main`, and report a bad file or setting in one line."""
    args = options.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model may write what the terminal cannot show
        sys.stdout.reconfigure(errors="replace")
    slope.manual_seed(args.seed)
    try:
        slope.set_backend(args.backend)
        main(args)
    except (OSError, ValueError, slope.errors.StateDictError, slope.errors.BackendError) as error:
        options.exit(1, f"error: {error}\n")
    except KeyboardInterrupt:
        options.exit(130, "\n")
