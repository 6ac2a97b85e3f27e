"""The library that runs eager ops and holds their memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from slope._base import plugins
from slope._base.forks import fork_safe_lock
from slope.errors import BackendError

if TYPE_CHECKING:
    from slope._base.dispatch import Params, Primitive, Values
    from slope._base.dtypes import DType
    from slope._base.values import Buffer, TensorSpec, Value

_lock = fork_safe_lock()
loaded: Host | None = None  # what `get` returns, for the paths that cannot spare a call


class Host(ABC):
    """The library that runs eager ops. An entry point in `slope.hosts` names the subclass."""

    name: str
    protocol: int

    @abstractmethod
    def run(self, primitive: Primitive, args: Values, params: Params) -> Any:
        """The storage of the result, or None if there is no kernel for the primitive."""

    @abstractmethod
    def from_data(self, data: Any, dtype: DType | None) -> Buffer:
        """A copy of an array, or of nested sequences of numbers. Its `device` is None."""

    @abstractmethod
    def to_array(self, value: Value) -> Any:
        """A read-only NumPy array of a concrete value."""

    @abstractmethod
    def format(self, value: Value, prefix: str) -> str:
        """The elements of a concrete value as text, laid out to follow `prefix`."""

    @abstractmethod
    def true_positions(self, mask: Value) -> Buffer:
        """The int64 positions at which a concrete 1-d mask is true."""

    @abstractmethod
    def from_bytes(self, spec: TensorSpec, fill: Callable[[memoryview], None]) -> Buffer:
        """A new buffer, whose memory `fill` writes: little-endian elements in row-major order."""

    @abstractmethod
    def to_bytes(self, value: Value) -> memoryview:
        """The elements of a concrete value, laid out as `from_bytes` takes them."""

    @abstractmethod
    def from_dlpack(self, source: Any) -> Buffer:
        """A copy of an object on the CPU that has `__dlpack__`."""

    @abstractmethod
    def to_dlpack(self, array: Any, **options: Any) -> Any:
        """A DLPack capsule of a result of `to_array`. The options are those of `__dlpack__`."""

    def borrow(self, address: int, spec: TensorSpec) -> Buffer:
        """A buffer on row-major memory that is someone else's. A host need not have this."""
        raise BackendError(f"the {self.name} host cannot borrow memory. Upgrade slope-{self.name}.")

    def writable(self, value: Value, is_sole: bool) -> Any:
        """A row-major NumPy array of a concrete value, whose memory nothing else uses.

        With `is_sole`, nothing else holds the value's storage, which a host may then hand over.
        """
        return self.to_array(value).copy()


def get() -> Host:
    """The installed host, loaded on first use."""
    global loaded
    if loaded is None:
        with _lock:
            entries = plugins.entry_points("slope.hosts")
            if not entries:
                raise BackendError(plugins.NONE_INSTALLED)
            loaded = loaded or plugins.instantiate(entries[min(entries)])
    return loaded
