"""Data-parallel training over MPI. Importing this joins the job that `mpiexec` started, if any."""

from slope_mpi._collectives import all_gather, all_reduce, barrier, broadcast
from slope_mpi._sharding import batches, manual_seed, shard
from slope_mpi._world import RankError, rank, world_size

__all__ = [
    "RankError",
    "all_gather",
    "all_reduce",
    "barrier",
    "batches",
    "broadcast",
    "manual_seed",
    "rank",
    "shard",
    "world_size",
]
