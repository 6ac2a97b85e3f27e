"""`einsum` against NumPy's, and the order in which it contracts."""

import math

import numpy as np
import pytest

import slope


def random_call(rng):
    sizes = dict(zip("abcdeF", rng.choice([1, 2, 3, 5], 6).tolist(), strict=True))
    hidden = rng.choice([2, 3], rng.integers(3)).tolist() if rng.random() < 0.3 else None
    terms, arrays = [], []
    for _ in range(rng.integers(1, 5)):
        labels = rng.choice(list(sizes), rng.integers(4)).tolist()
        own = {label: 1 if rng.random() < 0.1 else sizes[label] for label in labels}
        shape = [own[label] for label in labels]
        if hidden is not None and rng.random() < 0.7:
            place = rng.integers(len(labels) + 1)
            labels.insert(place, "...")
            shape[place:place] = [1 if rng.random() < 0.2 else n for n in hidden[rng.integers(2) :]]
        terms.append(labels)
        arrays.append(np.asarray(rng.normal(size=shape)))
    text = ",".join(map("".join, terms))
    if rng.random() < 0.7:
        used = sorted({label for term in terms for label in term})
        kept = [label for label in used if label == "..." or rng.random() < 0.5]
        text += "->" + "".join(rng.permutation(kept))
    return text, arrays


def test_values_and_gradients():
    rng = np.random.default_rng(0)
    for _ in range(600):
        text, arrays = random_call(rng)
        out, pullback = slope.vjp(lambda *xs, text=text: slope.einsum(text, *xs), *arrays)
        np.testing.assert_allclose(
            out, np.einsum(text, *arrays), 1e-9, 1e-9, err_msg=text, strict=True
        )
        # It is linear in each operand, so a gradient's product with any array is another einsum.
        ct = np.asarray(rng.normal(size=out.shape))
        for i, gradient in enumerate(pullback(ct)):
            other = rng.normal(size=arrays[i].shape)
            want = np.sum(ct * np.einsum(text, *arrays[:i], other, *arrays[i + 1 :]))
            np.testing.assert_allclose(
                np.sum(gradient.numpy() * other), want, 1e-9, 1e-9, err_msg=text
            )


def test_compiled(backend):
    rng = np.random.default_rng(1)
    texts, arrays = zip(*(random_call(rng) for _ in range(20)), strict=True)
    program = slope.jit(lambda xs: [slope.einsum(t, *x) for t, x in zip(texts, xs, strict=True)])
    for text, operands, got in zip(texts, arrays, program(arrays), strict=True):
        np.testing.assert_allclose(
            got, np.einsum(text, *operands), 1e-9, 1e-9, err_msg=text, strict=True
        )


def multiplications(text, shapes):
    traced = slope.jit(lambda *xs: slope.einsum(text, *xs), backend="numpy")
    total = 0
    for step in traced.lower(*map(slope.ones, shapes)).program.equations:
        if step.primitive.name in ("dot_general", "mul"):
            summed = step.params.get("contract", [()])[0]
            depth = math.prod(step.inputs[0].shape[axis] for axis in summed)
            total += math.prod(step.outputs[0].shape) * depth
    return total


def best_for_chain(sizes):
    """The textbook recurrence for a product of matrices."""
    cost = {(i, i + 1): 0 for i in range(len(sizes))}
    for width in range(2, len(sizes)):
        for i in range(len(sizes) - width):
            k = i + width
            cost[i, k] = min(
                cost[i, j] + cost[j, k] + sizes[i] * sizes[j] * sizes[k] for j in range(i + 1, k)
            )
    return cost[0, len(sizes) - 1]


@pytest.mark.parametrize(("count", "slack"), [(3, 1), (5, 1), (8, 1), (12, 3), (20, 3)])
def test_a_shuffled_chain_of_matrices_is_contracted_in_a_good_order(count, slack):
    rng, letters = np.random.default_rng(count), "abcdefghijklmnopqrstuvwxyz"
    for _ in range(5):
        sizes, order = rng.choice([2, 7, 30, 100], count + 1).tolist(), rng.permutation(count)
        text = ",".join(letters[i : i + 2] for i in order) + "->a" + letters[count]
        found = multiplications(text, [sizes[i : i + 2] for i in order])
        assert 0 < found <= slack * best_for_chain(sizes)


def test_a_change_of_basis_takes_four_small_steps():
    shapes = [(10, 10), (10, 10), (10,) * 4, (10, 10), (10, 10)]
    assert multiplications("pi,qj,ijkl,rk,sl->pqrs", shapes) == 4 * 10**5
