"""Slope's own kernels for a CPU: the nests of slope-loops, in the `vector` dialect."""

from __future__ import annotations

from functools import cache, partial
from typing import NamedTuple

from slope_iree._cpu.tiles import panel_width
from slope_iree._launches import MOST_ARRAYS, suits_kernel
from slope_iree._targets import Processor
from slope_loops.policy import UNLIMITED, Policy


class Tuning(NamedTuple):
    """What the kernels of one module are made for."""

    processor: Processor
    policy: Policy


@cache
def tuning(processor: Processor, threads: int, verified: bool = False) -> Tuning:
    """For that many threads."""
    policy = Policy(
        suits_kernel,
        threads,
        verified,
        wide_row=UNLIMITED,  # the padded ends of a row get no code of their own
        most_nodes=1000,  # which take in the decompositions of special functions
        most_arrays=MOST_ARRAYS,
        functions_in_stages=False,
        small_loop_work=1 << 22,  # waking the threads for each step takes tens of microseconds
        small_loop_carry=1 << 15,
        branches_in_small_loops=True,
        panel_width=partial(panel_width, processor=processor),
    )
    return Tuning(processor, policy)
