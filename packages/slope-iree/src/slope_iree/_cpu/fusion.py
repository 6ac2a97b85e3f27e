"""Gathers a Program's equations into kernels.

It goes from the last equation to the first, so every read of a value is known when its turn comes.
If computing it wherever it is read repeats little work, it is never stored. Otherwise the first
nest that needs it also stores it, or failing that it gets a kernel of its own.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from slope import primitives as p
from slope.backend import Atom, Equation, Primitive, Program, Var, is_static
from slope_iree import _scalars
from slope_iree._cpu import roots
from slope_iree._cpu.access import VIEWS, Access, in_order, last_stride, size_of, view_of
from slope_iree._cpu.kernels import Kernel, Nest, Node, Read, is_indexed
from slope_iree._cpu.primitives import dispatch
from slope_iree._drivers import driver, work
from slope_iree._fusion import MOST_ARRAYS, users_of

_FUSIBLE = {*_scalars.SUPPORTED, *VIEWS, p.iota, p.gather}
# Roughly, in instructions. Any other op costs 1.
_COSTS: dict[Primitive, int] = {p.div: 4, p.sqrt: 5, p.gather: 8, **dict.fromkeys(VIEWS, 0)}
_CHEAP = 6  # the cost that is worth repeating to save a store and a load
_MOST_REPEATS = 4
_MOST_NODES = 1000
_MOST_VIEWERS = 64  # beyond which a long chain of slices would take quadratic time to compile
_SMALL_CARRY = 1 << 15  # elements that take less time to copy than a launch does


def is_native(equation: Equation) -> bool:
    """Whether a kernel computes it."""
    primitive = equation.primitive
    known = primitive in _FUSIBLE or primitive in roots.BUILDERS
    return known and "iree" not in primitive.lowerings and _has_fixed_size(equation)


def _has_fixed_size(equation: Equation) -> bool:
    atoms = *equation.inputs, *equation.outputs
    return all(is_static(atom.shape) and 0 not in atom.shape for atom in atoms)


def _cheap_values(program: Program) -> set[Atom]:
    """Those that take a few instructions, and one large array, to compute again."""
    users, cheap = users_of(program), set[Atom]()
    needs: dict[Atom, tuple[int, set[Atom]]] = {}
    for equation in program.equations:
        if equation.primitive not in _FUSIBLE or not is_native(equation):
            continue
        (out,), cost, loads = equation.outputs, _COSTS.get(equation.primitive, 1), set[Atom]()
        for x in {x for x in equation.inputs if type(x) is Var}:
            inlined = x in cheap or (x in needs and users[x][0] == users[x][-1])
            if inlined and size_of(x) >= size_of(out):
                cost, loads = cost + needs[x][0], loads | needs[x][1]
            elif size_of(x) * _MOST_REPEATS >= size_of(out):
                loads.add(x)
        needs[out] = cost, set(itertools.islice(loads, 2))
        if cost <= _CHEAP and len(loads) <= 1:
            cheap.add(out)
    return cheap


@dataclass(eq=False)
class _Launch:
    """A kernel that is still growing."""

    kernel: Kernel
    position: int
    deadline: float  # the position at which one of its results is first needed
    arrays: set[Atom] = field(default_factory=set)  # those it writes, and those it may yet load

    def has_room(self, arrays: int = 2, nodes: int = 1) -> bool:
        nodes += sum(len(nest.values) for nest in self.kernel.nests)
        return len(self.arrays) + arrays <= MOST_ARRAYS and nodes <= _MOST_NODES


_Reader = tuple[Nest, Access]


class _Fuser:
    """Finds the `equations` of one Program. Without `overwriting`, each scatter copies first."""

    def __init__(self, program: Program, overwriting: bool) -> None:
        self._cheap, self._users = _cheap_values(program), users_of(program)
        self._makers: dict[Atom, Equation] = {x: e for e in program.equations for x in e.outputs}
        self._overwriting = overwriting
        self._launches: dict[Nest, _Launch] = {}
        self._merged: dict[Nest, Nest] = {}
        self._readers: dict[Atom, list[_Reader]] = defaultdict(list)
        # Where each value is first needed as an array in memory.
        self._needed: dict[Atom, float] = defaultdict(lambda: math.inf)
        self._renamed: dict[Atom, Var] = {}
        for atom in program.outputs:
            self._need(atom, len(program.equations))
        steps = []
        for position, equation in reversed(list(enumerate(program.equations))):
            if not is_native(equation):
                steps.append((position, _with_fused_bodies(equation)))
                for atom in equation.inputs:
                    self._need(atom, position)
            elif equation.primitive in _FUSIBLE:
                self._place(position, equation)
            else:
                self._start(position, equation)
        for var in program.inputs:
            self._take_readers(var)
        for launch in dict.fromkeys(self._launches.values()):
            steps.append((launch.position, self._equation(launch.kernel)))
        self.equations = [equation for _, equation in sorted(steps, key=lambda step: step[0])]

    def _equation(self, kernel: Kernel) -> Equation:
        outputs = tuple(self._renamed.get(var, var) for var in kernel.outputs)
        return Equation(dispatch, tuple(kernel.inputs()), {"kernel": kernel}, outputs)

    def _need(self, atom: Atom, position: float) -> None:
        self._needed[atom] = min(self._needed[atom], position)

    def _first_use(self, var: Var, readers: list[_Reader]) -> float:
        return min([self._needed[var], *(self._launches[nest].position for nest, _ in readers)])

    def _note(self, nest: Nest, reads: Iterable[Read]) -> None:
        for atom, access in reads:
            if type(atom) is Var:
                self._readers[atom].append((nest, access))
                self._launches[nest].arrays.add(atom)

    def _open(self, kernel: Kernel, position: int, deadline: float) -> None:
        launch = _Launch(kernel, position, deadline, set(kernel.outputs))
        for nest in kernel.nests:
            self._launches[nest] = launch

    def _start(self, position: int, equation: Equation) -> None:
        """Open the kernels of an equation whose results are always stored."""
        for kernel in roots.BUILDERS[equation.primitive](position, equation):
            (out,) = kernel.outputs
            deadline = self._first_use(out, self._take_readers(out))
            if deadline == math.inf:
                continue
            if (operand := kernel.overwrites) is not None:
                maker = self._makers.get(operand)
                if self._overwriting and not (maker and maker.primitive in VIEWS):
                    self._need(operand, position)
                else:
                    roots.copy_first(kernel)
            self._open(kernel, position, deadline)
            for nest in kernel.nests:
                self._note(nest, nest.loads())

    def _place(self, position: int, equation: Equation) -> None:
        """Compute a fusible equation in the nests that read it, or store it."""
        (out,) = equation.outputs
        readers = self._take_readers(out)
        nodes = [self._node(position, equation, *reader) for reader in readers]
        if self._needed[out] == math.inf and all(nodes) and self._repeats_little(equation, readers):
            for (nest, access), node in zip(readers, nodes, strict=True):
                assert node is not None
                self._launches[nest].arrays.discard(out)
                self._compute(nest, access, node)
            return
        if self._is_new_name(equation):
            self._renamed[equation.inputs[0]] = self._renamed.get(out, out)
            self._need(equation.inputs[0], self._first_use(out, readers))
            return
        if readers and (node := nodes[0]) and self._can_store(out, readers[0], readers[1:]):
            nest, access = readers.pop(0)
        else:
            nest, access = Nest("map", (size_of(out),)), in_order(out)
            self._open(Kernel([nest], [], []), position, math.inf)
            node = self._node(position, equation, nest, access)
            assert node is not None
        launch = self._launches[nest]
        launch.deadline = min(launch.deadline, self._first_use(out, readers))
        launch.kernel.outputs.append(out)
        launch.arrays.add(out)
        nest.writes[Read(out, access)] = Read(out, access)
        self._compute(nest, access, node)

    def _node(self, position: int, equation: Equation, nest: Nest, access: Access) -> Node | None:
        """The equation as a part of a nest, if it can be one."""
        primitive, launch = equation.primitive, self._launches[nest]
        # A product reads its operands many times over, and a scatter might overwrite theirs.
        if nest.kind == "product" and (
            primitive not in VIEWS or type(equation.inputs[0]) is not Var
        ):
            return None
        if nest.kind == "scatter" and primitive not in (*VIEWS, p.iota):
            return None
        if launch.arrays and primitive not in VIEWS and not launch.has_room(len(equation.inputs)):
            return None
        operands = roots.operands_at(equation, access)
        return None if operands is None else Node(position, equation, operands)

    def _compute(self, nest: Nest, access: Access, node: Node) -> None:
        nest.values[Read(node.equation.outputs[0], access)] = node
        if is_indexed(node):
            self._need(node.operands[0].atom, self._launches[nest].position)
            self._launches[nest].arrays.add(node.operands[0].atom)
        self._note(nest, node.operands[is_indexed(node) :])

    def _repeats_little(self, equation: Equation, readers: list[_Reader]) -> bool:
        if equation.primitive is p.strided_slice:
            return len(readers) <= _MOST_VIEWERS
        if equation.primitive in VIEWS or not any(type(x) is Var for x in equation.inputs):
            return True
        (out,), steps = equation.outputs, sum(nest.steps for nest, _ in readers)
        times = _MOST_REPEATS if out in self._cheap else 1
        return steps <= times * size_of(out) and len(readers) <= _MOST_REPEATS

    def _is_new_name(self, equation: Equation) -> bool:
        """Whether it only reshapes what a kernel could write in the new shape at once."""
        if equation.primitive not in VIEWS:
            return False
        (x,), (out,) = equation.inputs, equation.outputs
        maker = self._makers.get(x)
        if maker is None or not is_native(maker) or maker.primitive is p.scatter:
            return False
        view = view_of(equation.primitive, equation.params, x, out)
        return len(self._users[x]) == 1 and view == in_order(x)

    def _can_store(self, var: Var, first: _Reader, others: list[_Reader]) -> bool:
        """Whether the first nest to read a value can write it for the others."""
        nest, access = first
        dense = not any(access.groups) or 1 in map(last_stride, access.groups)
        early = self._launches[nest].position < self._first_use(var, others)
        simple = nest.kind in ("map", "reduction")
        return simple and early and dense and access.is_permutation(size_of(var))

    def _take_readers(self, var: Var) -> list[_Reader]:
        """The reads of a value, earliest first. Nests that read it alike become one if they can."""

        def current() -> list[_Reader]:
            found = {(self._final(nest), access): None for nest, access in readers}
            return sorted(found, key=lambda reader: self._launches[reader[0]].position)

        readers, latest = self._readers.pop(var, []), dict[Any, Nest]()
        for nest, access in current():
            nest = self._final(nest)
            alone = len(self._launches[nest].kernel.nests) == 1
            if alone and nest.kind in ("map", "reduction") and nest.steps <= size_of(var):
                key = nest.kind, nest.sizes, nest.parts, access
                if key in latest:
                    self._merge(self._final(latest[key]), nest)
                latest[key] = nest
        return current()

    def _final(self, nest: Nest) -> Nest:
        while nest in self._merged:
            nest = self._merged[nest]
        return nest

    def _merge(self, early: Nest, late: Nest) -> None:
        a, b = self._launches[early], self._launches[late]
        if a is b or not a.position <= b.position < a.deadline:
            return
        if b.has_room(len(a.arrays - b.arrays), len(early.values)):
            late.values |= early.values
            late.writes |= early.writes
            late.roots += early.roots
            b.kernel.outputs += a.kernel.outputs
            b.kernel.equations += a.kernel.equations
            b.deadline, b.arrays = min(a.deadline, b.deadline), a.arrays | b.arrays
            self._merged[early] = late
            del self._launches[early]


def _runs_as_one_kernel(equation: Equation) -> bool:
    """Whether it is a loop whose steps are too small to be worth a launch each."""
    if equation.primitive not in (p.scan, p.while_loop) or not _has_fixed_size(equation):
        return False
    body = equation.params["body"]
    few = len(equation.inputs) + len(equation.outputs) <= MOST_ARRAYS
    fixed = is_static([equation.params.get("length", 1)]) and all(map(is_native, body.equations))
    if not (few and fixed):
        return False
    # Each step copies the carry, which must be cheap beside the rest of its work.
    carry, step = sum(map(size_of, body.outputs[: equation.params["carries"]])), work(body)
    return carry <= _SMALL_CARRY + step // 8 and driver(step) == "local-sync"


def _with_fused_bodies(equation: Equation) -> Equation:
    if _runs_as_one_kernel(equation):
        # Each result gets memory of its own, even one that is an input or equals another.
        body = equation.params["body"]
        results = tuple(Var(atom.shape, atom.dtype) for atom in body.outputs)
        copies = Equation(p.barrier, body.outputs, {}, results, equation.source)
        body = Program(body.inputs, [*body.equations, copies], results)
        fused = Program(body.inputs, _Fuser(body, overwriting=False).equations, results)
        return equation._replace(params={**equation.params, "body": fused, "one_kernel": True})
    bodies = {name: into_kernels(body) for name, body in equation.programs.items()}
    return equation._replace(params={**equation.params, **bodies})


def into_kernels(program: Program) -> Program:
    """The same Program, with a `dispatch` in place of each group of native equations."""
    return Program(program.inputs, _Fuser(program, overwriting=True).equations, program.outputs)
