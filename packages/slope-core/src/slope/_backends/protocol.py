"""The interfaces that a backend implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from slope.errors import BackendError

if TYPE_CHECKING:
    from slope._base.dispatch import Params, Primitive, Values
    from slope._base.dtypes import DType
    from slope._base.sizes import Extent
    from slope._export.interface import Exporter
    from slope._program.ir import Equation, Program

# Takes one Buffer or Literal per input, and the positions of the donated inputs whose storage
# nothing else refers to, which alone may be overwritten. Returns one storage per output.
Executable: TypeAlias = "Callable[[Values, Collection[int]], Sequence[Any]]"


class Kernel(NamedTuple):
    """A piece of compiled code that a profile times by itself."""

    name: str
    equations: Sequence[Equation]  # all that it computes, which give its arithmetic and its lines
    bytes: Extent  # of the arrays that one run reads and writes


# Is told of a kernel, when it began by `time.perf_counter`, the seconds it took, and in how many
# runs. The spans of one call do not overlap.
Record: TypeAlias = Callable[[Kernel, float, float, int], None]
TimedExecutable: TypeAlias = "Callable[[Values, Collection[int], Record], Sequence[Any]]"


class Options(NamedTuple):
    """What a backend is told besides the Program."""

    # Output position by input position. Such an input's memory may hold that output, and no other.
    donations: Mapping[int, int]


class Emitted(NamedTuple):
    """A backend's source for one Program, and the function that compiles and loads it."""

    code: str
    load: Callable[[], Executable]
    # For `slope.profile`, which without it times the whole Program as one kernel.
    load_timed: Callable[[], TimedExecutable] | None = None
    # Symbolic sizes that the code takes to be at least 0. Any other call is compiled by itself.
    bounds: Sequence[Extent] = ()


class Device(NamedTuple):
    """What a backend knows of a device other than the CPU."""

    description: str
    dtypes: Collection[DType]  # those that it computes in


class Backend(ABC):
    """A compiler of Programs. An entry point in the group `slope.backends` names the subclass."""

    name: str
    protocol: int  # the literal version that the backend was written for
    priority = 0  # with no choice made, the installed backend of highest priority is used
    dynamic_shapes = False  # if not, it gets a Program specialised to each call's sizes
    # Whether its dynamic shapes may have `Size.operations`. If not, such a Program is specialised.
    size_operations = False
    # Whether plain `jit` should give it one Program with symbolic sizes, from a second shape on.
    shares_kernels = False
    # Whether a long elementwise decomposition that has many uses should come as `apply_each`.
    keeps_functions = False
    # The kinds of device that it has besides the CPU, each with its rank in the automatic choice.
    device_kinds: Mapping[str, int] = {}

    @abstractmethod
    def supports(self, primitive: Primitive) -> bool:
        """Whether `emit` handles the primitive. Core decomposes those that it does not.

        Without `real`, it gets no complex dtype: such an input or output comes as `as_pairs` of it.
        """

    def supports_operands(self, primitive: Primitive, args: Values, params: Params) -> bool:
        """`supports`, for a backend whose answer depends on dtypes, shapes or parameters.

        By default it refuses a product with an `accumulator`. Core then casts the operands, before
        `rewrite` sees it.
        """
        widens = primitive.traits.widens and "accumulator" in params
        return not widens and self.supports(primitive)

    def rewrite(self, primitive: Primitive, args: Values, params: Params) -> Any:
        """Replace one application by other primitives and return its result, or return None.

        What a replacement applies is offered here in turn, so it must come to an end.
        """
        return None

    @abstractmethod
    def emit(self, program: Program, options: Options) -> Emitted:
        """Generate code for a well-typed Program, whose outputs are distinct computed values."""

    def devices(self, kind: str) -> Sequence[Device]:
        """The devices of one of `device_kinds` on this machine. A DeviceError says why not."""
        raise NotImplementedError

    def on(self, kind: str, index: int = 0) -> Backend:
        """This backend as a compiler for one of `devices(kind)`. Only running needs the device."""
        raise NotImplementedError

    @contextmanager
    def under_test(self, threads: int) -> Iterator[Backend]:
        """This backend for `check_random_programs`, which may ask for more threads than cores.

        Within the block, memory that is yet to be written should hold NaNs, not zeros or results.
        """
        yield self

    def exporter(self, target: str | None) -> Exporter:
        """What writes this backend's part of `jit(f).export`. Without it, there are no exports."""
        raise BackendError(
            f"export: the {self.name} backend cannot export. Choose one that can, with "
            "jit(f, backend=...)."
        )
