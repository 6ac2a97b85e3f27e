"""The optimisers, with PyTorch's arguments, update rules and names for their state."""

from __future__ import annotations

import math
from typing import Any

from slope._ops.elementwise import maximum, where
from slope._tensor.tensor import Tensor
from slope.optim._groups import is_set
from slope.optim._optimizer import Decay, Optimizer, Schedule


def _penalised(param: Tensor, grad: Tensor, weight_decay: float, maximize: bool) -> Tensor:
    grad = -grad if maximize else grad
    return grad + weight_decay * param if weight_decay else grad


class SGD(Optimizer):
    """Stochastic gradient descent, optionally with momentum."""

    def __init__(
        self,
        model: Any,
        lr: float | Schedule = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: Decay = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening):
            raise ValueError("SGD: nesterov needs a positive momentum and no dampening.")
        settings = {"momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        slots = ["momentum_buffer"] if is_set(model, "momentum", momentum) else []
        super().__init__(model, lr, slots, weight_decay, maximize=maximize, **settings)

    def update(
        self, param: Tensor, grad: Tensor, state: dict[str, Tensor], lr: Any, **settings: Any
    ) -> Any:
        momentum, dampening = settings["momentum"], settings["dampening"]
        grad = _penalised(param, grad, settings["weight_decay"], settings["maximize"])
        if momentum:
            damped = where(self.steps == 1, grad, (1 - dampening) * grad) if dampening else grad
            velocity = state["momentum_buffer"] = momentum * state["momentum_buffer"] + damped
            grad = grad + momentum * velocity if settings["nesterov"] else velocity
        return param - lr * grad


class Adam(Optimizer):
    """Adam. `weight_decay` adds to the gradient."""

    def __init__(
        self,
        model: Any,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: Decay = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(
                f"{type(self).__name__}: betas must be two numbers from 0 up to 1, not {betas}."
            )
        slots = ["exp_avg", "exp_avg_sq", "max_exp_avg_sq"][: 2 + is_set(model, "amsgrad", amsgrad)]
        settings = {"betas": tuple(betas), "eps": eps, "amsgrad": amsgrad, "maximize": maximize}
        super().__init__(model, lr, slots, weight_decay, **settings)

    def update(
        self, param: Tensor, grad: Tensor, state: dict[str, Tensor], lr: Any, **settings: Any
    ) -> Any:
        beta1, beta2 = settings["betas"]
        grad = _penalised(param, grad, settings["weight_decay"], settings["maximize"])
        mean = state["exp_avg"] = beta1 * state["exp_avg"] + (1 - beta1) * grad
        square = state["exp_avg_sq"] = beta2 * state["exp_avg_sq"] + (1 - beta2) * (grad * grad)
        if settings["amsgrad"]:
            square = state["max_exp_avg_sq"] = maximum(state["max_exp_avg_sq"], square)
        spread = square.sqrt() * self._bias(beta2, param).rsqrt() + settings["eps"]
        return param - lr / self._bias(beta1, param) * mean / spread

    def _bias(self, beta: float, like: Tensor) -> Tensor:
        """`1 - beta ** steps`, without the cancellation."""
        return -(self.steps.to(like.dtype) * (math.log(beta) if beta else -math.inf)).expm1()


class AdamW(Adam):
    """Adam whose `weight_decay` shrinks the parameters directly."""

    def __init__(
        self,
        model: Any,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: Decay = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(model, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)

    def update(
        self, param: Tensor, grad: Tensor, state: dict[str, Tensor], lr: Any, **settings: Any
    ) -> Any:
        decay, settings["weight_decay"] = settings["weight_decay"], 0
        return super().update(
            param * (1 - lr * decay) if decay else param, grad, state, lr, **settings
        )


class RMSprop(Optimizer):
    """Divides the gradient by its running root mean square, or with `centered`, its deviation."""

    def __init__(
        self,
        model: Any,
        lr: float | Schedule = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: Decay = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        slots = ["square_avg"] + ["momentum_buffer"] * is_set(model, "momentum", momentum)
        slots += ["grad_avg"] * is_set(model, "centered", centered)
        settings = {"alpha": alpha, "eps": eps, "momentum": momentum, "centered": centered}
        super().__init__(model, lr, slots, weight_decay, maximize=maximize, **settings)

    def update(
        self, param: Tensor, grad: Tensor, state: dict[str, Tensor], lr: Any, **settings: Any
    ) -> Any:
        alpha, momentum = settings["alpha"], settings["momentum"]
        grad = _penalised(param, grad, settings["weight_decay"], settings["maximize"])
        square = state["square_avg"] = alpha * state["square_avg"] + (1 - alpha) * (grad * grad)
        if settings["centered"]:
            mean = state["grad_avg"] = alpha * state["grad_avg"] + (1 - alpha) * grad
            square = square - mean * mean
        step = grad / (square.sqrt() + settings["eps"])
        if momentum:
            step = state["momentum_buffer"] = momentum * state["momentum_buffer"] + step
        return param - lr * step
