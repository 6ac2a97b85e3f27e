"""What all optimisers share: finding the parameters, and keeping and naming their state."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Self, TypeAlias

from slope._base import dtypes, porting, tree
from slope._base.names import dotted, joined
from slope._base.static import Static
from slope._boundary.state import members, note_step, notes, trained
from slope._files.saveable import Saveable
from slope._operands.conversion import value_of, wrap
from slope._operands.origins import Mark
from slope._ops.creation import tensor, zeros, zeros_like
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError, TransformError, TreeError
from slope.nn._plan import contents
from slope.nn._state_dict import (
    IncompatibleKeys,
    compare,
    converted,
    require_mapping,
)
from slope.optim._groups import Groups, GroupView, homes_of, listed, options_of

Schedule: TypeAlias = Callable[[Any], Any]
Decay: TypeAlias = float | Callable[[str, Tensor], float]


def parameters(model: Any) -> tuple[tree.Structure, list[Any], list[int]]:
    """A pytree's structure, its leaves, and which of those are trained."""
    leaves: list[Any] = []
    structure = tree.flatten(model, leaves)
    pairs = enumerate(zip(leaves, trained(structure), strict=True))
    chosen = [i for i, (x, flag) in pairs if flag and isinstance(x, Tensor) and x.dtype.is_inexact]
    return structure, leaves, chosen


def is_unused(grad: Any) -> bool:
    """Whether it is the gradient of what the loss does not depend on."""
    return isinstance(grad, Tensor) and grad._origin is Mark.UNUSED


def wide(x: Tensor) -> Tensor:
    """`x` in at least float32, and complex numbers as pairs of reals."""
    if x.dtype.is_complex:
        return x.view_as_real()
    return x.to(dtypes.promote_types(x.dtype, dtypes.float32))


def _traced(rate: Any) -> Any:
    return None if callable(rate) else float(rate) if isinstance(rate, int) else rate


def _split(opt: Optimizer) -> tuple[tuple[Any, ...], Any]:
    """Rates that are numbers are children, and schedules are metadata."""
    schedules = (rate if callable(rate) else None for rate in (opt.lr, *opt._rates))
    children = _traced(opt.lr), opt.steps, opt._state, *map(_traced, opt._rates)
    return children, (opt._settings, *schedules)


def _labels(metadata: Any) -> list[str]:
    return [".lr", ".steps", ".state", *(f".lr{i}" for i in range(len(metadata) - 2))]


def _warn_of_plain_tensors(name: str, model: Any, trained: Mapping[int, str]) -> None:
    """`trained` has the name of each tensor, by its id."""
    plain, declared = set[int](), set[int]()
    for module in members(model):
        for key, field in vars(module).items():
            kept = plain if key in notes(module).plain else declared
            kept.update(id(x) for _, x in contents(field) if id(x) in trained)
    if declared and (found := [trained[key] for key in trained if key in plain - declared]):
        porting.warn(
            f"{name} will train {', '.join(found[:5])}{' and more' * (len(found) > 5)}, since any "
            "tensor in a module is a parameter. PyTorch would keep a plain tensor constant. Wrap "
            "it in nn.Buffer to keep it so, or in nn.Parameter to train it."
        )


class Optimizer(Saveable):
    """The base of optimisers. A subclass names its state in `slots` and defines `update`.

    `lr` is a number, which is traced, so that setting it does not recompile; or a schedule, which
    is a function of `steps`. The other settings are static. `weight_decay` may be a function of a
    parameter's name and tensor. State is kept in at least float32.

    `model` may also be a model's parameters, or a list of groups of them as in PyTorch, each a dict
    with "params" and any settings. A step then takes the whole model, and changes only those.
    """

    _rates: tuple[Any, ...] = ()  # of each group, or None where it follows `lr`

    def __init__(
        self,
        model: Any,
        lr: float | Schedule,
        slots: Sequence[str] = (),
        weight_decay: Decay = 0.0,
        **settings: Any,
    ) -> None:
        name, options, model = type(self).__name__, options_of(model), listed(model)
        structure, leaves, chosen = parameters(model)
        if not chosen:
            raise TreeError(
                f"{name}: found no floating-point tensor to train in a {type(model).__name__}. "
                "Pass a model or its parameters, and leave some of them unfrozen."
            )
        names, first = dotted(structure), dict[int, int]()
        for i in chosen:
            if first.setdefault(id(leaves[i]), i) != i:
                raise TreeError(
                    f"{name}: {names[first[id(leaves[i])]]} and {names[i]} are one tensor, but "
                    "would be trained apart. Leave it in one group; or to tie them, put both in "
                    "one Module, such as an nn.ModuleList; or else .clone() one."
                )
        _warn_of_plain_tensors(name, model, {id(leaves[i]): names[i] for i in chosen})
        numbers = tuple(int(names[i].partition(".")[0]) for i in chosen) if options else ()
        rules = [options[n].get("weight_decay", weight_decay) for n in numbers]
        decays = [
            rule(names[i], leaves[i]) if callable(rule) else rule
            for i, rule in zip(chosen, rules or [weight_decay] * len(chosen), strict=True)
        ]
        given = [("lr", lr), *settings.items(), *(("weight_decay", d) for d in decays)]
        given += [item for own in options for item in own.items() if item[0] in ("lr", *settings)]
        for key, setting in given:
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
        homes = () if members(model) else homes_of([leaves[i] for i in chosen])
        if options:
            self._rates = tuple(own.pop("lr", None) for own in options)
        groups = [Groups(homes, tuple(options), numbers)] if homes or options else []
        self._settings = Static((tuple(slots), known, settings, *groups))

    def __init_subclass__(cls) -> None:
        def build(metadata: Any, children: list[Any]) -> Any:
            new = object.__new__(cls)
            new._settings, (lr, new.steps, new._state, *rates) = metadata[0], children
            new.lr = lr if metadata[1] is None else metadata[1]
            if rates:
                pairs = zip(metadata[2:], rates, strict=True)
                new._rates = tuple(rate if fn is None else fn for fn, rate in pairs)
            return new

        tree.NODES[cls] = tree.Node(_split, build, _labels)

    @property
    def _groups(self) -> Groups:
        _, _, _, *groups = self._settings.value
        return groups[0] if groups else Groups((), (), ())

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """The settings of each group, or of the only one. Setting an "lr" does not recompile."""
        common = {**self._settings.value[2], "lr": self.lr}
        if not self._rates:
            return [GroupView(self, None, common)]
        return [
            GroupView(self, number, common | own | ({} if rate is None else {"lr": rate}))
            for number, (own, rate) in enumerate(
                zip(self._groups.options, self._rates, strict=True)
            )
        ]

    def step(self, closure: Any = None) -> NoReturn:
        """It raises: call the optimiser with the model and the gradients."""
        raise TransformError(porting.no_tape("an optimiser has no step()"))

    def zero_grad(self, set_to_none: bool = True) -> NoReturn:
        """It raises: `slope.grad` returns new gradients each time."""
        raise TransformError(porting.no_tape("an optimiser has no zero_grad()"))

    def update(
        self, param: Tensor, grad: Tensor, state: dict[str, Tensor], lr: Any, **settings: Any
    ) -> Tensor:
        """Return one parameter's new value, and put its new state into `state`.

        `settings` has `weight_decay` too. `self.steps` already counts this step.
        """
        raise NotImplementedError(f"{type(self).__name__} has no update method. Define one.")

    def _numbered(self, model: Any, names: list[str], leaves: list[Any], chosen: list[int]) -> Any:
        """For each leaf that is to be trained, by its position, its number in the state."""
        known = self._settings.value[1]
        listed = self._groups.names_in(model, names)
        shapes = {
            key: shape for key, (shape, _) in zip(listed or known, known.values(), strict=True)
        }
        chosen = [i for i in chosen if listed is None or names[i] in shapes]
        odd = [names[i] for i in chosen if shapes.get(names[i]) != leaves[i].shape]
        if odd := odd or sorted(shapes.keys() - set(names)):
            remedy = "if that tensor is not to be trained, register it as a buffer"
            if self._groups.options or self._groups.homes:
                remedy = "pass the one module that holds all the parameters that it was given"
            raise TreeError(
                f"{type(self).__name__}: the model's parameter {odd[0]} was added, removed, "
                f"resized or unfrozen after this optimiser was made. Make a new one; or {remedy}."
            )
        numbers = {key: n for n, key in enumerate(shapes)}
        return {i: numbers[names[i]] for i in chosen}

    def _settings_of_each(self) -> list[tuple[Any, dict[str, Any]]]:
        """Each parameter's rate for this step, and its other settings."""
        _, known, common, *_ = self._settings.value
        lr, *own = (x(self.steps) if callable(x) else x for x in (self.lr, *self._rates))
        groups = [
            (lr if rate is None else rate, {key: options.get(key, x) for key, x in common.items()})
            for rate, options in zip(own, self._groups.options, strict=True)
        ]
        each = [groups[n] for n in self._groups.numbers] or [(lr, common)] * len(known)
        pairs = zip(each, known.values(), strict=True)
        return [(rate, {**rest, "weight_decay": decay}) for (rate, rest), (_, decay) in pairs]

    def __call__(self, model: Any, grads: Any) -> tuple[Any, Self]:
        """The model and the optimiser after one step. Neither argument changes."""
        name, slots = type(self).__name__, self._settings.value[0]
        structure, leaves, chosen = parameters(model)
        names, each = dotted(structure), self._settings_of_each()
        numbers = self._numbered(model, names, leaves, chosen)
        gradients = tree.leaves_like(structure, grads, f"{name}: the gradients")
        note_step(members(model))
        new = object.__new__(type(self))
        new.lr, new.steps, new._settings = self.lr, self.steps + 1, self._settings
        new._state, new._rates = list(self._state), self._rates
        # What is not updated gets a handle of its own, so that changing one model spares the other.
        updated = [wrap(x._value) if type(x) is Tensor else x for x in leaves]
        for i, number in numbers.items():
            if gradients[i] is None:
                continue
            lr, settings = each[number]
            if settings["weight_decay"] and is_unused(gradients[i]):
                porting.warn(
                    f"{name}: the loss does not use {names[i]}, whose gradient is therefore 0, so "
                    "it is decayed. PyTorch would leave it alone. Freeze it, or give it no decay."
                )
            param = wide(leaves[i])
            dtype = dtypes.promote_types(leaves[i].dtype, param.dtype)
            grad = wide(wrap(value_of(name, gradients[i], dtype)))
            if grad.shape != param.shape:
                raise ShapeError(
                    f"{name}: {tree.paths(structure, 'model')[i]} has shape {param.shape}, but its "
                    f"gradient has {grad.shape}. Average per-example gradients first."
                )
            own = slice(number * len(slots), (number + 1) * len(slots))
            state = {s: x.to(param.dtype) for s, x in zip(slots, self._state[own], strict=True)}
            rate = lr.to(param.dtype) if type(lr) is Tensor else lr
            result = new.update(param, grad, state, rate, **settings)
            result = result.view_as_complex() if dtype.is_complex else result
            updated[i], new._state[own] = result.to(leaves[i].dtype), [state[s] for s in slots]
        return tree.build(structure, iter(updated)), new

    def to(self, device: str) -> Self:
        """Move the state to a device, in place. A new optimiser's state is where its model is."""
        self.steps, *self._state = [x.to(device=device) for x in (self.steps, *self._state)]
        if type(self.lr) is Tensor:
            self.lr = self.lr.to(device=device)
        self._rates = tuple(x.to(device=device) if type(x) is Tensor else x for x in self._rates)
        return self

    def state_dict(self) -> dict[str, Tensor]:
        """`steps`; `lr` and each group's, unless a schedule; and `state.<parameter>.<slot>`."""
        slots, known, *_ = self._settings.value
        keys = (joined("state", name, slot) for name in known for slot in slots)
        rates = {"lr": self.lr} | {
            f"lr.{i}": x["lr"] for i, x in enumerate(self.param_groups) if self._rates
        }
        rate = {key: tensor(x, dtypes.float64) for key, x in rates.items() if not callable(x)}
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
        for number, group in enumerate(self.param_groups):
            rate = loaded.pop(f"lr.{number}", None)
            if rate is not None and rate.item() != float(group["lr"]):
                group["lr"] = rate.item()
        self.steps, *self._state = loaded.values()
        return passed_over

    def __repr__(self) -> str:
        _, known, settings, *_ = self._settings.value
        decays = sorted({decay for _, decay in known.values()})
        shown = {
            "lr": getattr(self.lr, "__name__", self.lr),
            **settings,
            **({"groups": len(self._rates)} if self._rates else {}),
            "weight_decay": decays if decays[1:] else decays[0],
        }
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in shown.items())})"
