"""Generates text from a language model, with a key-value cache that is updated in place."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial

import slope
from slope import DType, Tensor, nn

PIECE = 256  # the most tokens of a prompt that are read at once
GRAIN = 32  # attention reads a multiple of this many positions, so that few calls have a new shape


class Cache(nn.Module):
    """One layer's keys and values, each `(heads, context, width)`."""

    def __init__(self, heads: int, context: int, width: int, dtype: DType) -> None:
        self.keys = nn.Buffer(slope.zeros(heads, context, width, dtype=dtype))
        self.values = nn.Buffer(slope.zeros(heads, context, width, dtype=dtype))

    def forward(
        self, keys: Tensor, values: Tensor, positions: Tensor, held: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """Store the keys and values of some positions, and return those of the first `held`."""
        self.keys = self.keys.at[:, positions].set(keys)
        self.values = self.values.at[:, positions].set(values)
        return self.keys[:, :held], self.values[:, :held]


@slope.jit(donate_argnums=1)
def advance(
    model: nn.Module,
    caches: list[Cache],
    tokens: Tensor,
    start: Tensor,
    last: Tensor,
    held: Tensor | None = None,
) -> Tensor:
    """Feed tokens from position `start`; return the logits of the one at index `last`.

    The caches are donated, so their new contents can take the memory of the old. The two numbers
    are tensors, because each new int would compile the function again. Of `held`, only the length
    matters: attention reads no more positions than that.
    """
    reads = [partial(cache, held=None if held is None else held.shape[0]) for cache in caches]
    hidden = model.hidden(tokens, start + slope.arange(tokens.shape[0]), reads)
    logits: Tensor = model.lm_head(hidden[last])
    return logits.float()


@lru_cache(maxsize=1)
def _of_length(length: int) -> Tensor:
    return slope.zeros(length)


def sample(logits: Tensor, temperature: float, top_k: int) -> int:
    """One of the `top_k` likeliest tokens, or at temperature 0, the likeliest."""
    if temperature == 0:
        return int(logits.argmax())
    best, tokens = logits.topk(min(top_k, len(logits)))
    return int(tokens[((best - best[0]).double() / temperature).softmax(0).multinomial(1)])


class Decoder:
    """A model with its caches. What a prompt shares with the text before it is not read again."""

    def __init__(self, model: nn.Module, context: int) -> None:
        self.model, self.context = model, min(context, model.context)
        self.caches = model.caches(self.context)
        self.cached: list[int] = []

        # It closes over the model, which spares each call a look at every layer.
        def feed(caches: list[Cache], tokens: Tensor, start: Tensor, held: Tensor) -> Tensor:
            logits: Tensor = advance(model, caches, tokens, start, -1, held)
            return logits

        lengths = {"held": {0: "held"}}
        self._one = slope.jit(feed, donate_argnums=0, dynamic_dims=lengths)
        self._many = slope.jit(feed, donate_argnums=0, dynamic_dims=lengths | {"tokens": {0: "n"}})

    def feed(self, tokens: list[int]) -> Tensor:
        """Read more tokens, and return the logits of the next."""
        for first in range(0, len(tokens), PIECE):
            piece, start = tokens[first : first + PIECE], len(self.cached)
            held = _of_length(min(-(-(start + len(piece)) // GRAIN) * GRAIN, self.context))
            step = self._one if len(piece) == 1 else self._many
            logits: Tensor = step(self.caches, slope.tensor(piece), slope.tensor(start), held)
            self.cached += piece
        return logits

    def generate(
        self, prompt: list[int], count: int, temperature: float = 0.0, top_k: int = 50
    ) -> Iterator[int]:
        """The next `count` tokens, one at a time."""
        if not prompt or len(prompt) + count > self.context:
            raise ValueError(
                f"the prompt has {len(prompt)} tokens, but must have at least one and leave room "
                f"for {count} more within {self.context}. Shorten it, or ask for fewer tokens."
            )
        shared = 0
        while (
            shared < min(len(self.cached), len(prompt) - 1)
            and self.cached[shared] == prompt[shared]
        ):
            shared += 1
        del self.cached[shared:]
        logits = self.feed(prompt[shared:])
        for done in range(1, count + 1):
            yield (token := sample(logits, temperature, top_k))
            if done < count:
                logits = self.feed([token])
