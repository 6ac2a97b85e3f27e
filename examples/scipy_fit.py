"""Fit a softmax classifier with scipy.optimize.minimize and Slope's compiled derivatives.

SciPy's Newton methods need the gradient, and the product of the Hessian with a vector. That
product is the derivative of the gradient along the vector, so the Hessian itself is never formed.
The model is written against the Array API standard, and runs on NumPy's arrays too.
"""

from __future__ import annotations

import argparse
from typing import Any

import cli
import numpy as np
from mlp import digits
from scipy import optimize

import slope
import slope.array_api

METHODS = ["trust-ncg", "trust-krylov", "Newton-CG"]


def scores(parameters: Any, x: Any) -> Any:
    """A score for each class. The flat parameters are a matrix of weights, then the biases."""
    xp = x.__array_namespace__()
    table = xp.reshape(parameters, (x.shape[1] + 1, -1))
    return x @ table[:-1, :] + table[-1, :]


def loss(parameters: Any, x: Any, labels: Any, decay: float) -> Any:
    """The mean cross-entropy, and a penalty on the parameters that makes the minimum unique."""
    xp = x.__array_namespace__()
    z = scores(parameters, x)
    z = z - xp.max(z, axis=1, keepdims=True)
    right = xp.take_along_axis(z, labels[:, None], axis=1)[:, 0]
    entropy = xp.log(xp.sum(xp.exp(z), axis=1)) - right
    return xp.mean(entropy) + decay / 2 * xp.vecdot(parameters, parameters)


loss_and_gradient = slope.jit(slope.value_and_grad(loss))


@slope.jit
def hessian_times(parameters: Any, vector: Any, *data: Any) -> Any:
    return slope.jvp(lambda p: slope.grad(loss)(p, *data), (parameters,), (vector,))[1]


def fit(x: np.ndarray, labels: np.ndarray, decay: float, method: str) -> optimize.OptimizeResult:
    xp = slope.array_api
    data = xp.asarray(x, dtype=xp.float64), xp.asarray(labels), decay

    # SciPy may write into the arrays that it is given, so it gets copies.
    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss_and_gradient(xp.asarray(parameters), *data)
        return float(value), np.array(gradient)

    def curvature(parameters: np.ndarray, vector: np.ndarray) -> np.ndarray:
        return np.array(hessian_times(xp.asarray(parameters), xp.asarray(vector), *data))

    start = np.zeros((x.shape[1] + 1) * (labels.max() + 1))
    return optimize.minimize(objective, start, method=method, jac=True, hessp=curvature, tol=1e-7)


def main(args: argparse.Namespace) -> None:
    x, labels, test_x, test_labels = digits()
    result = fit(x / x.max(), labels, args.decay, args.method)
    if not result.success:
        raise ValueError(f"{args.method} did not converge: {result.message}")
    print(f"Loss: {result.fun:.6f} after {result.nit} iterations of {args.method}")
    print(f"Calls: {result.nfev} of the gradient, {result.nhev} of the Hessian-vector product")
    guesses = scores(result.x, test_x / x.max()).argmax(1)
    print(f"Test accuracy: {np.mean(guesses == test_labels):.2%}")


if __name__ == "__main__":
    options = cli.parser(__doc__)
    options.add_argument("--method", choices=METHODS, default=METHODS[0])
    options.add_argument(
        "--decay", type=cli.not_negative, default=1e-3, help="the penalty's weight"
    )
    cli.run(options, main)
