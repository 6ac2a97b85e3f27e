"""What a backend implements in order to export."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from pathlib import Path

    from slope._backends.protocol import Backend
    from slope._base.sizes import Size
    from slope._program.ir import Program


class ExportJob(NamedTuple):
    """A function to export, and the folder for a backend's files.

    The Program takes the weights and then the inputs. It returns the outputs and, if there are
    checks, two int64 scalars: the number of the first that failed, from 1, or else 0; and the
    value for `{}` in its message. An output may be an input, a literal or another output.

    The names of inputs and outputs are the user's text, which must never become code.
    """

    folder: Path
    name: str  # an ASCII identifier, made from the name of the folder that the user chose
    program: Program
    weights_file: Path  # safetensors, already written
    weights: Mapping[str, int]  # each one's offset in that file, by a name of [A-Za-z0-9_.]
    inputs: Sequence[str]  # the seed is the last, if there is one
    outputs: Sequence[str]
    checks: Sequence[str]  # the messages
    sizes: Mapping[str, int] = {}  # each symbol, as the examples have it
    # Sizes that must not be negative, each as an inequality. The Python runner checks them, and
    # so must any other way to run the export.
    bounds: Mapping[Size, str] = {}


class Exporter(ABC):
    """Writes a backend's part of an export, for one target."""

    backend: Backend  # whose primitives and rewrites the Program is brought to
    target: str  # for the manifest
    # Whether users' lowerings can be exported. If not, core decomposes their primitives.
    exports_lowerings = False

    def split(self, program: Program, weights: int) -> tuple[Program, Program] | None:
        """Optionally, take out work on the first `weights` inputs that is better done only once.

        The first Program takes some of those inputs. It runs eagerly, and its results are stored.
        The second takes all the original inputs, and then those results.
        """
        return None

    @abstractmethod
    def write(self, job: ExportJob) -> Mapping[str, Any]:
        """Write the files, and return JSON data, which becomes the manifest's `engine`.

        One file is `_engine.py`, which imports nothing of Slope's. Its `load(folder, manifest,
        weights)` gets the weights as read-only arrays, and returns a function of the inputs and
        the outputs' shapes. That function gets dense arrays that have passed the checks, and must
        not write to them. It returns a new array for each of the Program's outputs, or else
        leaves the status out and raises for itself. Several threads may call it at once.

        The files listed under the key `binaries` must have their recorded size before it loads.
        If the key `can_stop` is true, the function also takes a flag from its own `new_stop()`, a
        writable buffer, and returns or raises soon after the flag's first byte becomes 1.
        """
