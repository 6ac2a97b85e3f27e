"""SGD and Adam, with PyTorch's arguments and update rules."""

from __future__ import annotations

import math
from typing import Any, Self

from slope._base import dtypes, tree
from slope._base.static import Static
from slope._ops.creation import zeros, zeros_like
from slope._ops.elementwise import where
from slope._tensor.tensor import Tensor
from slope.errors import ShapeError, TreeError

State = tuple[Tensor, ...]


def _trained(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.dtype.is_floating_point


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(dtypes.promote_types(tensor.dtype, dtypes.float32))


class Optimizer:
    """The base of optimisers. `lr` is traced, so setting it does not recompile; the other settings
    are static. State is kept in at least float32.
    """

    def __init__(self, model: Any, lr: float, slots: int, **settings: Any) -> None:
        for name, setting in {"lr": lr, **settings}.items():
            if isinstance(setting, int | float) and not setting >= 0:
                raise ValueError(
                    f"{type(self).__name__}: {name} cannot be {setting}; it must be 0 or more."
                )
        leaves = [leaf for leaf in tree.tree_flatten(model)[0] if _trained(leaf)]
        if not leaves:
            raise TreeError(
                f"{type(self).__name__}: found no floating-point tensor in a {type(model).__name__}. "
                "Pass the model itself, not model.parameters()."
            )
        self.lr: Any = float(lr) if isinstance(lr, int) else lr
        self.steps = zeros((), dtype=dtypes.int64)
        self._state = [zeros_like(_wide(leaf)) for leaf in leaves for _ in range(slots)]
        self._settings = Static({"slots": slots, **settings})

    def __init_subclass__(cls) -> None:
        def build(settings: Static, children: list[Any]) -> Any:
            new = object.__new__(cls)
            new._settings, (new.lr, new.steps, new._state) = settings, children
            return new

        tree.NODES[cls] = tree.Node(
            lambda opt: ((opt.lr, opt.steps, opt._state), opt._settings),
            build,
            lambda _: (".lr", ".steps", ".state"),
        )

    def _update(self, param: Tensor, grad: Tensor, state: State, **settings: Any) -> State:
        """The new parameter followed by its new state. `self.steps` counts this step."""
        raise NotImplementedError

    def __call__(self, model: Any, grads: Any) -> tuple[Any, Self]:
        """The model and the optimiser after one step. Neither argument changes."""
        name, leaves = type(self).__name__, list[Any]()
        structure = tree.flatten(model, leaves)
        gradients = tree.leaves_like(structure, grads, f"{name}: the gradients")
        settings = dict(self._settings.value)
        slots, trained = settings.pop("slots"), [i for i, x in enumerate(leaves) if _trained(x)]
        if [leaves[i].shape for i in trained for _ in range(slots)] != [
            x.shape for x in self._state
        ]:
            raise TreeError(
                f"{name}: it was made for a model with other parameters. Make a new one."
            )
        new = object.__new__(type(self))
        new.lr, new.steps, new._state, new._settings = self.lr, self.steps + 1, [], self._settings
        for number, i in enumerate(trained):
            param, grad = leaves[i], gradients[i]
            if grad.shape != param.shape:
                raise ShapeError(
                    f"{name}: {tree.paths(structure, 'model')[i]} has shape {param.shape}, but its "
                    f"gradient has {grad.shape}. Average per-example gradients first."
                )
            wide, state = _wide(param), tuple(self._state[number * slots : (number + 1) * slots])
            updated, *kept = new._update(wide, grad.to(wide.dtype), state, **settings)
            leaves[i] = updated.to(param.dtype)
            new._state += kept
        return tree.build(structure, iter(leaves)), new


class SGD(Optimizer):
    """Stochastic gradient descent, optionally with momentum."""

    def __init__(
        self,
        model: Any,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening):
            raise ValueError("SGD: nesterov needs a positive momentum and no dampening.")
        settings = {"momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(model, lr, 1 if momentum else 0, nesterov=nesterov, **settings)

    def _update(self, param: Tensor, grad: Tensor, state: State, **settings: Any) -> State:
        momentum, dampening = settings["momentum"], settings["dampening"]
        if settings["weight_decay"]:
            grad = grad + settings["weight_decay"] * param
        if not momentum:
            return (param - self.lr * grad,)
        damped = where(self.steps == 1, grad, (1 - dampening) * grad) if dampening else grad
        velocity = momentum * state[0] + damped
        direction = grad + momentum * velocity if settings["nesterov"] else velocity
        return param - self.lr * direction, velocity


class Adam(Optimizer):
    """Adam. `weight_decay` adds to the gradient."""

    def __init__(
        self,
        model: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"Adam: betas must be two numbers from 0 up to 1, not {betas}.")
        super().__init__(model, lr, 2, betas=tuple(betas), eps=eps, weight_decay=weight_decay)

    def _update(self, param: Tensor, grad: Tensor, state: State, **settings: Any) -> State:
        beta1, beta2 = settings["betas"]
        if settings["weight_decay"]:
            grad = grad + settings["weight_decay"] * param
        mean = beta1 * state[0] + (1 - beta1) * grad
        square = beta2 * state[1] + (1 - beta2) * (grad * grad)
        rate = self.lr / self._bias(beta1, param)
        return (
            param
            - rate * mean / (square.sqrt() * self._bias(beta2, param).rsqrt() + settings["eps"]),
            mean,
            square,
        )

    def _bias(self, beta: float, like: Tensor) -> Tensor:
        """`1 - beta ** steps`, without the cancellation."""
        return -(self.steps.to(like.dtype) * (math.log(beta) if beta else -math.inf)).expm1()
