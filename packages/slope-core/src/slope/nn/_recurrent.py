"""Recurrent layers. Each layer and direction is one `scan`, so its code does not grow with time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from slope._operands.arguments import one_of
from slope._operands.override import overridable
from slope._ops.creation import zeros
from slope._ops.shape import cat, stack
from slope._tensor.tensor import Tensor
from slope._transforms.control import scan
from slope.errors import ShapeError
from slope.nn._dropout import dropout as dropped
from slope.nn._dropout import probability
from slope.nn._linear import linear, uniform
from slope.nn._module import Module

State: TypeAlias = tuple[Tensor, ...]  # the hidden state, and for an LSTM the cell state
# From the gates' terms for the input and for the hidden state, and the state, to the next state.
Cell: TypeAlias = Callable[[Tensor, Tensor, State], State]


def _lstm(of_input: Tensor, of_hidden: Tensor, state: State) -> State:
    admit, keep, new, show = (of_input + of_hidden).chunk(4, -1)
    cell = keep.sigmoid() * state[1] + admit.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell


def _gru(of_input: Tensor, of_hidden: Tensor, state: State) -> State:
    x, h = of_input.chunk(3, -1), of_hidden.chunk(3, -1)
    reset, keep = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid()
    new = (x[2] + reset * h[2]).tanh()
    return (new + keep * (state[0] - new),)


def _tanh(of_input: Tensor, of_hidden: Tensor, state: State) -> State:
    return ((of_input + of_hidden).tanh(),)


def _relu(of_input: Tensor, of_hidden: Tensor, state: State) -> State:
    return ((of_input + of_hidden).relu(),)


_CELLS: dict[str, tuple[Cell, int]] = {  # with the number of gates
    "LSTM": (_lstm, 4),
    "GRU": (_gru, 3),
    "RNN_TANH": (_tanh, 1),
    "RNN_RELU": (_relu, 1),
}
_WEIGHTS = "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"


@overridable
def recur(
    mode: str, input: Tensor, state: State, weights: Sequence[Any], reverse: bool
) -> tuple[State, Tensor]:
    """Run one layer along the first dim of `input`; return the last state and each output."""
    weight_ih, weight_hh, bias_ih, bias_hh, weight_hr = weights

    def step(state: State, of_input: Tensor) -> tuple[State, Tensor]:
        hidden, *rest = _CELLS[mode][0](of_input, linear(state[0], weight_hh, bias_hh), state)
        hidden = hidden if weight_hr is None else linear(hidden, weight_hr)
        return (hidden, *rest), hidden

    # The input's terms do not depend on the state, so one product covers every step.
    terms = linear(input, weight_ih, bias_ih)
    return scan(step, tuple(part.to(terms.dtype) for part in state), terms, reverse=reverse)


class _Gated(Module):
    """What layers and cells share: their weights, and the checking of a state."""

    mode: str
    proj_size = 0

    def _make_weights(self, suffix: str, inputs: int, device: str | None, dtype: Any) -> None:
        gates, outputs = _CELLS[self.mode][1] * self.hidden_size, self.proj_size or self.hidden_size
        biases = [(gates,) if self.bias else None] * 2
        projection = (outputs, self.hidden_size) if self.proj_size else None
        shapes = (gates, inputs), (gates, outputs), *biases, projection
        for name, shape in zip(_WEIGHTS, shapes, strict=True):
            if shape:
                setattr(self, name + suffix, uniform(shape, self.hidden_size, device, dtype))

    def _weights(self, suffix: str) -> list[Any]:
        return [getattr(self, name + suffix, None) for name in _WEIGHTS]

    def _state(self, hx: Any, leading: tuple[Any, ...], input: Tensor) -> State:
        widths = [self.proj_size or self.hidden_size] + [self.hidden_size] * (self.mode == "LSTM")
        shapes = [(*leading, width) for width in widths]
        if hx is None:
            return tuple(zeros(shape, dtype=input.dtype, device=input.device) for shape in shapes)
        state = tuple(hx) if isinstance(hx, tuple | list) else (hx,)
        if [part.shape for part in state] != shapes:
            raise ShapeError(
                f"{type(self).__name__}: for an input of shape {input.shape}, the state must be "
                f"{' and '.join(map(str, shapes))}, not "
                f"{' and '.join(str(x.shape) for x in state)}."
            )
        return state

    def _check_input(self, input: Tensor, ranks: tuple[int, int]) -> None:
        if input.ndim not in ranks or input.shape[-1] != self.input_size:
            raise ShapeError(
                f"{type(self).__name__}: the input has shape {input.shape}, but must have "
                f"{ranks[0]} or {ranks[1]} dims, the last of size {self.input_size}."
            )


class _Recurrent(_Gated):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        name = type(self).__name__
        if min(hidden_size, num_layers) < 1:
            raise ValueError(f"{name}: hidden_size and num_layers must be positive.")
        if proj_size and not (self.mode == "LSTM" and 0 < proj_size < hidden_size):
            raise ValueError(f"{name}: only an LSTM takes proj_size, which is below hidden_size.")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, probability(name, dropout)
        self.bidirectional = bidirectional
        self._override("proj_size", proj_size)
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            inputs = len(suffixes) * (proj_size or hidden_size) if layer else input_size
            for suffix in suffixes:
                self._make_weights(suffix, inputs, device, dtype)

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def forward(self, input: Tensor, hx: Any = None) -> tuple[Tensor, Any]:
        """The last layer's output at each step, and the last state of each layer and direction.

        The input is `(length, [batch,] input_size)`, or with `batch_first`, has the batch first.
        """
        self._check_input(input, (2, 3))
        swap = self.batch_first and input.ndim == 3
        x = input.transpose(0, 1) if swap else input
        first = self._state(hx, (self.num_layers * (1 + self.bidirectional), *x.shape[1:-1]), input)
        last: list[State] = []
        for layer in range(self.num_layers):
            x, outputs = dropped(x, self.dropout, self.training) if layer else x, []
            for direction, suffix in enumerate(self._suffixes(layer)):
                state = tuple(part[len(last)] for part in first)
                state, output = recur(self.mode, x, state, self._weights(suffix), direction == 1)
                last.append(state)
                outputs.append(output)
            x = cat(outputs, -1)
        final = tuple(stack(parts) for parts in zip(*last, strict=True))
        return x.transpose(0, 1) if swap else x, final if self.mode == "LSTM" else final[0]


class LSTM(_Recurrent):
    """Long short-term memory. Its state is a pair: the hidden state and the cell state."""

    mode = "LSTM"


class GRU(_Recurrent):
    """Gated recurrent units."""

    mode = "GRU"


class RNN(_Recurrent):
    """An Elman network, with "tanh" or "relu". The later arguments are those of `GRU`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        one_of("RNN", "nonlinearity", nonlinearity, ("tanh", "relu"))
        self.mode = f"RNN_{nonlinearity.upper()}"
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)


class _Step(_Gated):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._make_weights("", input_size, device, dtype)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """The next state, for an input `([batch,] input_size)`."""
        self._check_input(input, (1, 2))
        state = self._state(hx, input.shape[:-1], input)
        weight_ih, weight_hh, bias_ih, bias_hh, _ = self._weights("")
        terms = linear(input, weight_ih, bias_ih), linear(state[0], weight_hh, bias_hh)
        state = _CELLS[self.mode][0](*terms, state)
        return state if self.mode == "LSTM" else state[0]


class LSTMCell(_Step):
    """One step of an `LSTM`."""

    mode = "LSTM"


class GRUCell(_Step):
    """One step of a `GRU`."""

    mode = "GRU"
