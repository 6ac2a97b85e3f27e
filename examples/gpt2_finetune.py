"""Fine-tune GPT-2 on a text file, and save it as a folder that gpt2.py and transformers load."""

from __future__ import annotations

import argparse
import codecs
import shutil
import statistics
from pathlib import Path

import cli
import gpt2
import hub
from tqdm import trange

import slope
from slope import Tensor, optim
from slope.nn import functional as F

# UTF-32's marks come first, because one of them begins with one of UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: Path, encoding: str | None = None) -> str:
    """A text file's contents, without byte-order marks and with "\\n" for every line end."""
    data = path.read_bytes()
    encoding = encoding or next((e for mark, e in _MARKS.items() if data.startswith(mark)), "utf-8")
    remedy = "Save it as UTF-8, or name its encoding, as in --encoding cp1252 or utf-16-le."
    try:
        text = data.decode(encoding)
    except LookupError:
        raise ValueError(f"there is no text encoding named {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} of {path} is not {encoding} text. {remedy}") from None
    if "\0" in text:
        raise ValueError(f"{path} holds NUL characters, so it is not {encoding} text. {remedy}")
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


@slope.jit(donate_argnums=(0, 1))
def train_step(
    model: gpt2.GPT2, opt: optim.AdamW, windows: Tensor
) -> tuple[gpt2.GPT2, optim.AdamW, Tensor]:
    """One step on `(batch, length + 1)` tokens, each but the first predicted from those before."""

    def loss_of(model: gpt2.GPT2) -> Tensor:
        return F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())

    loss, grads = slope.value_and_grad(loss_of)(model)
    grads, _ = optim.clip_grad_norm(grads, 1.0)
    return *opt(model, grads), loss


def main(args: argparse.Namespace) -> None:
    text, folder = read_text(args.text, args.encoding), hub.folder(args.model)
    ids = hub.tokenizer(folder).encode(text).ids
    if len(ids) < 2 or text.isspace():
        raise ValueError(f"{args.text} has too little text to learn from.")
    if args.out.resolve() == folder.resolve():
        raise ValueError(f"--out is the folder of the model itself, {folder}. Name another.")
    args.out.mkdir(parents=True, exist_ok=True)

    model, tokens = gpt2.load(folder).train(), slope.tensor(ids)
    length, rise = min(args.length, model.context, len(ids) - 1), args.steps // 10
    opt = optim.AdamW(
        model,
        optim.warmup(optim.cosine_decay(args.lr, args.steps - rise), rise, 0.1),
        weight_decay=lambda name, weight: 0.01 if weight.ndim > 1 else 0.0,
    )
    losses = []
    for _ in (bar := trange(args.steps, unit="step")):
        starts = slope.randint(len(ids) - length, (args.batch_size, 1))
        model, opt, loss = train_step(model, opt, tokens[starts + slope.arange(length + 1)])
        losses.append(loss.item())
        bar.set_postfix(loss=f"{losses[-1]:.3f}")

    slope.save(model, args.out / "model.safetensors")
    for name in ("config.json", "tokenizer.json"):
        shutil.copyfile(folder / name, args.out / name)
    print(f"loss {losses[0]:.3f} at first, {statistics.mean(losses[-5:]):.3f} at the end")
    print(f"saved in {args.out}; pass that to gpt2.py as --model")


if __name__ == "__main__":
    options = cli.parser(__doc__, gpt2.MODEL)
    options.add_argument("text", type=Path)
    options.add_argument("--encoding", help="default: UTF-8, or what a byte-order mark says")
    options.add_argument("--out", type=Path, default=Path("gpt2-tuned"))
    options.add_argument("--steps", type=cli.positive, default=100)
    options.add_argument("--batch-size", type=cli.positive, default=2)
    options.add_argument("--length", type=cli.positive, default=64, help="tokens in each window")
    options.add_argument("--lr", type=cli.not_negative, default=1e-4)
    cli.run(options, main)
