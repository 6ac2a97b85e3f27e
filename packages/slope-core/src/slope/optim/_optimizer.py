"""What all optimisers share: finding the parameters, and keeping and naming their state."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeAlias

from slope._base import dtypes, tree
from slope._base.names import dotted, joined
from slope._base.static import Static
from slope._boundary.state import trained
from slope._files.saveable import Saveable
from slope._operands.conversion import value_of, wrap
from slope._ops.creation import tensor, zeros, zeros_like
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError, TreeError
from slope.nn._state_dict import (
    IncompatibleKeys,
    compare,
    converted,
    require_mapping,
)

Schedule: TypeAlias = Callable[[Any], Any]
Decay: TypeAlias = float | Callable[[str, Tensor], float]


def parameters(model: Any) -> tuple[tree.Structure, list[Any], list[int]]:
    """A pytree's structure, its leaves, and which of those are trained."""
    leaves: list[Any] = []
    structure = tree.flatten(model, leaves)
    pairs = enumerate(zip(leaves, trained(structure), strict=True))
    chosen = [i for i, (x, flag) in pairs if flag and isinstance(x, Tensor) and x.dtype.kind == "f"]
    return structure, leaves, chosen


def wide(x: Tensor) -> Tensor:
    """`x` in at least float32."""
    return x.to(dtypes.promote_types(x.dtype, dtypes.float32))


def _split(opt: Optimizer) -> tuple[tuple[Any, ...], Any]:
    if callable(opt.lr):
        return (None, opt.steps, opt._state), (opt._settings, opt.lr)
    rate = float(opt.lr) if isinstance(opt.lr, int) else opt.lr
    return (rate, opt.steps, opt._state), (opt._settings, None)


class Optimizer(Saveable):
    """The base of optimisers. A subclass names its state in `slots` and defines `update`.

    `lr` is a number, which is traced, so that setting it does not recompile; or a schedule, which
    is a function of `steps`. The other settings are static. `weight_decay` may be a function of a
    parameter's name and tensor. State is kept in at least float32.
    """

    def __init__(
        self,
        model: Any,
        lr: float | Schedule,
        slots: Sequence[str] = (),
        weight_decay: Decay = 0.0,
        **settings: Any,
    ) -> None:
        name = type(self).__name__
        structure, leaves, chosen = parameters(model)
        if not chosen:
            raise TreeError(
                f"{name}: found no floating-point tensor to train in a {type(model).__name__}. "
                "Pass the model itself, not model.parameters(), and leave some of it unfrozen."
            )
        names, first = dotted(structure), dict[int, int]()
        for i in chosen:
            if first.setdefault(id(leaves[i]), i) != i:
                raise TreeError(
                    f"{name}: {names[first[id(leaves[i])]]} and {names[i]} are one tensor, but "
                    "would be trained apart. To tie them, put both in one Module, such as an "
                    "nn.ModuleList; otherwise .clone() one."
                )
        decays = [
            weight_decay(names[i], leaves[i]) if callable(weight_decay) else weight_decay
            for i in chosen
        ]
        for key, setting in [("lr", lr), *settings.items(), *(("weight_decay", d) for d in decays)]:
            if isinstance(setting, int | float) and not setting >= 0:
                raise ValueError(f"{name}: {key} cannot be {setting}; it must be 0 or more.")
        known = {
            names[i]: (leaves[i].shape, decay) for i, decay in zip(chosen, decays, strict=True)
        }
        if len(known) < len(chosen):
            raise TreeError(f"{name}: two parameters have one dotted name. Rename a key.")
        self.lr: Any = float(lr) if isinstance(lr, int) else lr
        self.steps = zeros((), dtype=dtypes.int64)
        self._state = [zeros_like(wide(leaves[i])) for i in chosen for _ in slots]
        self._settings = Static((tuple(slots), known, settings))

    def __init_subclass__(cls) -> None:
        def build(metadata: Any, children: list[Any]) -> Any:
            new = object.__new__(cls)
            new._settings, (new.lr, new.steps, new._state) = metadata[0], children
            if metadata[1] is not None:
                new.lr = metadata[1]
            return new

        tree.NODES[cls] = tree.Node(_split, build, lambda _: (".lr", ".steps", ".state"))

    def update(
        self, param: Tensor, grad: Tensor, state: dict[str, Tensor], lr: Any, **settings: Any
    ) -> Tensor:
        """Return one parameter's new value, and put its new state into `state`.

        `settings` has `weight_decay` too. `self.steps` already counts this step.
        """
        raise NotImplementedError(f"{type(self).__name__} has no update method. Define one.")

    def __call__(self, model: Any, grads: Any) -> tuple[Any, Self]:
        """The model and the optimiser after one step. Neither argument changes."""
        name, (slots, known, settings) = type(self).__name__, self._settings.value
        structure, leaves, chosen = parameters(model)
        names, numbers = dotted(structure), {key: n for n, key in enumerate(known)}
        odd = [names[i] for i in chosen if known.get(names[i], [None])[0] != leaves[i].shape]
        if odd := odd or sorted(known.keys() - set(names)):
            raise TreeError(
                f"{name}: the model's parameter {odd[0]} was added, removed, resized or unfrozen "
                "after this optimiser was made. Make a new one; or if that tensor is not to be "
                "trained, register it as a buffer."
            )
        gradients = tree.leaves_like(structure, grads, f"{name}: the gradients")
        new = object.__new__(type(self))
        new.lr, new.steps, new._settings = self.lr, self.steps + 1, self._settings
        new._state = list(self._state)
        lr = self.lr(self.steps) if callable(self.lr) else self.lr
        # What is not updated gets a handle of its own, so that changing one model spares the other.
        updated = [wrap(x._value) if type(x) is Tensor else x for x in leaves]
        for i in chosen:
            if gradients[i] is None:
                continue
            param = wide(leaves[i])
            grad = wrap(value_of(name, gradients[i], param.dtype))
            if grad.shape != param.shape:
                raise ShapeError(
                    f"{name}: {tree.paths(structure, 'model')[i]} has shape {param.shape}, but its "
                    f"gradient has {grad.shape}. Average per-example gradients first."
                )
            own = slice(numbers[names[i]] * len(slots), (numbers[names[i]] + 1) * len(slots))
            state = {s: x.to(param.dtype) for s, x in zip(slots, self._state[own], strict=True)}
            rate = lr.to(param.dtype) if type(lr) is Tensor else lr
            result = new.update(
                param, grad, state, rate, weight_decay=known[names[i]][1], **settings
            )
            updated[i], new._state[own] = result.to(leaves[i].dtype), [state[s] for s in slots]
        return tree.build(structure, iter(updated)), new

    def to(self, device: str) -> Self:
        """Move the state to a device, in place. A new optimiser's state is where its model is."""
        self.steps, *self._state = [x.to(device=device) for x in (self.steps, *self._state)]
        if type(self.lr) is Tensor:
            self.lr = self.lr.to(device=device)
        return self

    def state_dict(self) -> dict[str, Tensor]:
        """`steps`, `lr` unless it is a schedule, and `state.<parameter>.<slot>` for the rest."""
        slots, known, _ = self._settings.value
        keys = (joined("state", name, slot) for name in known for slot in slots)
        rate = {} if callable(self.lr) else {"lr": tensor(self.lr, dtypes.float64)}
        state = {key: x.clone() for key, x in zip(keys, self._state, strict=True)}
        return {"steps": self.steps.clone(), **rate, **state}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> IncompatibleKeys:
        """Replace the state in place, or raise an error that lists the keys that do not fit."""
        require_mapping(self, state_dict)
        wanted = self.state_dict()
        passed_over = compare(self, wanted, state_dict, strict=True)
        loaded = {
            key: wrap(converted(state_dict[key], like.dtype)).to(like.device)
            for key, like in wanted.items()
        }
        if "lr" in loaded:
            self.lr = loaded.pop("lr").item()
        self.steps, *self._state = loaded.values()
        return passed_over

    def __repr__(self) -> str:
        _, known, settings = self._settings.value
        decays = sorted({decay for _, decay in known.values()})
        shown = {
            "lr": getattr(self.lr, "__name__", self.lr),
            **settings,
            "weight_decay": decays if decays[1:] else decays[0],
        }
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in shown.items())})"
