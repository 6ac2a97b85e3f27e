"""Everything that a backend needs from core, besides `slope.primitives`."""

from slope._backends.cache import cached
from slope._backends.progress import report_progress
from slope._backends.protocol import (
    Backend,
    Device,
    Emitted,
    Executable,
    Kernel,
    Options,
    Record,
    TimedExecutable,
)
from slope._backends.registry import get_backend
from slope._backends.teams import lent_team
from slope._base.dispatch import Params, Primitive, Values
from slope._base.dtypes import as_dtype, limits
from slope._base.forks import fork_safe_lock
from slope._base.hosts import Host
from slope._base.plugins import PROTOCOL_VERSION
from slope._base.sizes import (
    Extent,
    Operation,
    Shape,
    Size,
    at_sizes,
    exact_quotient,
    is_static,
    least_of,
    numel,
    surely_at_most,
    sym_max,
    sym_min,
    typical_of,
)
from slope._base.traits import Routine, Strides, Traits
from slope._base.values import Buffer, Literal, Value
from slope._decompositions.layout import channels_at, channels_last, keep_channels_last
from slope._decompositions.phases import in_phases
from slope._decompositions.rewrites import halves_in_float32, sums_in_stages, without_empty_arrays
from slope._export.interface import Exporter, ExportJob
from slope._export.runner._interrupts import interruptibly
from slope._primitives.elementwise import Elementwise
from slope._program.checker import check_program
from slope._program.ir import Atom, Equation, Program, Var
from slope._program.passes import (
    inline,
    merge_duplicates,
    remove_dead_code,
    rewrite,
    simplify,
    specialise,
)
from slope._program.staging import is_lasting, made_by

# fmt: off
__all__ = [
    "Atom", "Backend", "Buffer", "Device", "Elementwise", "Emitted", "Equation", "Executable",
    "ExportJob", "Exporter", "Extent", "Host", "Kernel", "Literal", "Operation", "Options",
    "PROTOCOL_VERSION", "Params", "Primitive", "Program", "Record", "Routine", "Shape", "Size",
    "Strides", "TimedExecutable", "Traits", "Value", "Values", "Var", "as_dtype", "at_sizes",
    "cached", "channels_at", "channels_last", "check_program", "exact_quotient", "fork_safe_lock",
    "get_backend", "halves_in_float32", "in_phases", "inline", "interruptibly", "is_lasting",
    "is_static", "keep_channels_last", "least_of", "lent_team", "limits", "made_by",
    "merge_duplicates", "numel", "remove_dead_code", "report_progress", "rewrite", "simplify",
    "specialise", "sums_in_stages", "surely_at_most", "sym_max", "sym_min", "typical_of",
    "without_empty_arrays",
]
# fmt: on
