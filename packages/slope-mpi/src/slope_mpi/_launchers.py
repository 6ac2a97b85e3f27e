"""What a launcher's environment variables say about the job that it started."""

from __future__ import annotations

import os

# A launcher tells MPI about the job through variables with one of these prefixes.
_PREFIXES = ("PMI_", "PMIX_", "OMPI_COMM_", "PALS_", "ALPS_", "SLURM_STEP_")

_OWN_MPI = (
    "Use the mpiexec in this Python's environment, or set MPI4PY_LIBMPI to the launcher's own "
    "libmpi."
)
_NOT_MPI = "Use the mpiexec in this Python's environment in the place of torchrun."
_SLURM = (
    "Use the mpiexec in this Python's environment, or give srun an --mpi option that this MPI "
    "speaks. For tasks that are meant to run alone, start each with mpiexec -n 1."
)
# Variables with the number of processes, of all or of this host's, and the remedy if those cannot
# find each other. A launcher that may run within another comes before it, and its word counts.
_COUNTS = {
    "PMI_SIZE": _OWN_MPI,
    "OMPI_COMM_WORLD_SIZE": _OWN_MPI,
    "MV2_COMM_WORLD_SIZE": _OWN_MPI,
    "ROLE_WORLD_SIZE": _NOT_MPI,
    "JSM_NAMESPACE_SIZE": _OWN_MPI,
    "PALS_LOCAL_SIZE": _OWN_MPI,
    "SLURM_STEP_NUM_TASKS": _SLURM,
}
# Some launchers give only the rank. Any but the first shows that there are several.
_RANKS = ("PMI_RANK", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def several_started() -> tuple[str, str] | None:
    """If a launcher started several processes, how that shows, and what to do if they are apart."""
    counted = next((variable for variable in _COUNTS if _number(variable)), None)
    if counted and _number(counted) != 1:
        return f"{counted} says that {_number(counted)} ranks were started", _COUNTS[counted]
    ranked = next((variable for variable in _RANKS if _number(variable) is not None), None)
    if ranked and _number(ranked):
        return f"{ranked} is {_number(ranked)}, so several ranks were started", _OWN_MPI
    return None


def launched() -> bool:
    """Whether a launcher started this process."""
    return any(name.startswith(_PREFIXES) for name in os.environ) or bool(several_started())
