"""Rules that the primitives of linear algebra share."""

from __future__ import annotations

from itertools import compress
from typing import Any

from slope._base.dispatch import Flags, Params, Primitive, Tangents, Values
from slope._base.traits import Traits
from slope._base.values import Value
from slope._linalg.matrices import identity
from slope._primitives.families import check_kind
from slope._primitives.shape import all_batched, full, or_zeros
from slope._program.passes import remove_dead_code
from slope._program.staging import specs_of, stage
from slope._traces.programs import pattern, present, refill
from slope._traces.reverse import vjp_values
from slope.errors import DTypeError, ShapeError


class OfMatrices(Primitive):
    """Its first operand is a stack of matrices, in float32, float64 or a complex dtype.

    It declares `tangents`, which is linear in the first operand's. Reverse mode transposes that.
    """

    multiple = True
    square = False

    def result_types(self, *args: Any, **params: Any) -> Any:
        """`infer`, once the first operand has been checked."""
        raise NotImplementedError

    def primals(self, args: Values, params: Params) -> Values:
        """The results under a derivative, followed by anything else that `tangents` needs."""
        results: Values = self.bind(args, params)
        return results

    def tangents(self, a: Value, outs: Values, da: Value, params: Params) -> Tangents:
        """One for each result."""
        raise NotImplementedError

    def infer(self, a: Value, *others: Value, **params: Any) -> Any:
        check_kind(self, a, "fc")
        if a.dtype.bits == 16:
            raise DTypeError(f"{self}: cannot work in {a.dtype}. Cast it with .float().")
        if a.ndim < 2 or (self.square and a.shape[-1] != a.shape[-2]):
            raise ShapeError(f"{self}: takes {'square ' * self.square}matrices, not {a.shape}.")
        return self.result_types(a, *others, **params)

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        if tangents[0] is None:
            outs = self.bind(args, params)
            return outs, [None] * len(outs)
        outs = self.primals(args, params)
        douts = self.tangents(args[0], outs, tangents[0], params)
        return outs[: len(douts)], douts

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        if not wanted[0]:
            return self.bind(args, params), None
        a, outs = args[0], self.primals(args, params)

        def pullback(cts: Tangents) -> Tangents:
            def linear(da: Value) -> Values:
                return present(compress(self.tangents(a, outs, da, params), pattern(cts)))

            def transposed(*given: Value) -> Values:
                return [or_zeros(vjp_values(linear, [or_zeros(None, a)], [True])[2](given)[0], a)]

            # The tape must run the linear function to transpose it, but nothing needs its results.
            program, captured = stage(self.name, transposed, specs_of(present(cts)))
            return refill(remove_dead_code(program)(*captured, *present(cts)), first_only)

        first_only = [True, *[False] * len(args[1:])]
        return outs[: len(self.infer(*args, **params))], pullback

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        outs = self.bind(all_batched(args, batched), params)
        return outs, [True] * len(outs)


class Factorisation(OfMatrices):
    """One that LAPACK has."""

    traits = Traits(library=True)

    def bind(self, args: Values, params: Params) -> Any:
        if 0 not in args[0].shape:
            return super().bind(args, params)
        return [
            identity(shape, dtype) if len(shape) == args[0].ndim else full(shape, 0, dtype)
            for shape, dtype in self.infer(*args, **params)
        ]
