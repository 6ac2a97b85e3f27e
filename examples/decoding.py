"""Generates text from a language model, with a key-value cache that is updated in place."""

from __future__ import annotations

from collections.abc import Iterator

import slope
from slope import DType, Tensor, nn

CHUNK = 32  # a prompt is read this many tokens at a time, so one compiled program fits any length


class Cache(nn.Module):
    """One layer's keys and values, each `(heads, context, width)`."""

    def __init__(self, heads: int, context: int, width: int, dtype: DType) -> None:
        self.keys = nn.Buffer(slope.zeros(heads, context, width, dtype=dtype))
        self.values = nn.Buffer(slope.zeros(heads, context, width, dtype=dtype))

    def forward(self, keys: Tensor, values: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Store the keys and values of some positions, and return those of all."""
        self.keys = self.keys.at[:, positions].set(keys)
        self.values = self.values.at[:, positions].set(values)
        return self.keys, self.values


@slope.jit(donate_argnums=1)
def advance(
    model: nn.Module, caches: list[Cache], tokens: Tensor, start: Tensor, last: Tensor
) -> Tensor:
    """Feed tokens from position `start`; return the logits of the one at index `last`.

    The caches are donated, so their new contents can take the memory of the old. The two numbers
    are tensors, because each new int would compile the function again.
    """
    hidden = model.hidden(tokens, start + slope.arange(len(tokens)), caches)
    logits: Tensor = model.lm_head(hidden[last])
    return logits.float()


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
        self.caches = model.caches(min(-(-context // CHUNK) * CHUNK, model.context))
        self.cached: list[int] = []

    def _feed(self, tokens: list[int], length: int) -> Tensor:
        # Padding lies after the real tokens, so they cannot see it, and later ones overwrite it.
        start = len(self.cached)
        padded = tokens + [0] * (min(length, self.model.context - start) - len(tokens))
        arguments = map(slope.tensor, (padded, start, len(tokens) - 1))
        logits: Tensor = advance(self.model, self.caches, *arguments)
        self.cached += tokens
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
        del self.cached[shared - shared % CHUNK :]
        for start in range(len(self.cached), len(prompt), CHUNK):
            logits = self._feed(prompt[start : start + CHUNK], CHUNK)
        for done in range(1, count + 1):
            yield (token := sample(logits, temperature, top_k))
            if done < count:
                logits = self._feed([token], 1)
