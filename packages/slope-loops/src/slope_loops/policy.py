"""Every cost and limit of the middle end. A backend changes those that do not suit it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass

from slope import DType
from slope.backend import Equation

UNLIMITED = sys.maxsize


@dataclass(frozen=True)
class Policy:
    """The defaults suit a CPU. Sizes are in elements, and work is in scalar instructions."""

    # Whether a nest may compute an equation, given that it can. The rest are left to the backend.
    takes: Callable[[Equation], bool] = lambda equation: True
    threads: int = 1
    verified: bool = False  # whether each result goes through the verifier
    # Whether a nest that calls long functions may compute it. Any other function is written out.
    in_lanes: Callable[[Equation], bool] = lambda equation: False

    # What is computed where it is read, rather than stored.
    cheap: int = 4  # the cost that is worth repeating to save a store and a load
    most_reads: int = 16  # of a value that is repeated
    most_reread: int = 2  # large operands of such a value, or of one that is recomputed
    most_fields: int = 8  # of an integer that a product takes apart as it reads it
    margin: float = 0.25  # the share of a padded array in which reads do not count as repeats
    most_parts: int = 4  # of a concatenation, or of a value that is read piece by piece
    shortest_run: int = 8  # a shorter loop is not worth vectorising by itself
    wide_row: int = 128  # the ragged ends of a shorter padded row would dominate it
    small: int = 256  # an array for which a launch costs more than its loop

    # The size of one nest. A compiler's time grows faster than the code.
    most_nodes: int = 500
    special_cost: int = 20  # an op of this cost or more is a special function,
    special_nodes: int = 40  # and counts as this many nodes
    deepest_chain: int = 100  # of ops, which is followed by recursion
    gather_depth: int = 30  # what a gather adds to a chain
    most_atoms: int = 24  # in an index, which can double with each reshape of a transpose
    most_arrays: int = UNLIMITED  # that a stage reads and writes
    most_outputs: int = 8
    most_reductions: int = 4

    # What shares a nest, a stage or a launch.
    lookback: int = 8  # recent ones that are tried, besides those that an item depends on
    tiny: int = 16  # unrelated values this small share a nest, to save launches
    stages: bool = True  # whether nests may take turns on blocks of rows
    functions_in_stages: bool = True  # where a stage is one kernel, each use would be compiled
    in_cache_bytes: int = 1 << 16  # what a block touches; a smaller array gains nothing from blocks
    beyond_cache_bytes: int = 1 << 20
    rows_per_thread: int = 8  # with fewer, rows must divide evenly between the threads
    flat_side: int = 256  # the most columns or depth of a product that is taken by rows
    flat_ratio: int = 8  # and how much longer the other of those is at least
    parallel_work: int = 1 << 18  # less is done before another thread could help
    small_loop_work: int = 1 << 18  # of a step of a loop that runs as one launch
    small_loop_carry: int = UNLIMITED  # of such a loop, if the backend copies it on each step
    branches_in_small_loops: bool = False  # and updates in place there, wherever `homes` allows

    # Recomputation. Time is counted in products, since they are most of the work.
    recomputed_bytes: int = 1 << 18  # the least that is worth it
    negligible_ratio: int = 8  # an operand this many times smaller costs nothing to keep
    long_wait: int = 4
    slack: int = 2  # for which an operand may be kept past its own last use
    cost_per_byte: int = 16  # that is worth repeating to save a byte

    # Long reductions.
    shared_reduction: int = 1 << 16  # the least that is worth cutting up for threads
    longest_row: int = 1 << 14  # terms that one set of vector accumulators adds accurately
    longest_column: int = 512  # likewise for a single accumulator
    shortest_column: int = 32  # that is worth a partial result
    column_block: int = 4096  # the least that a row of partial results should stand for
    longest_running_sum: int = 64  # that float32 adds accurately one after another

    # Products and convolutions.
    narrow: Collection[DType] = ()  # of operands that a product takes as they are, and adds widened
    thin: int = 4  # rows or columns, too few to repay packing the other operand
    fewest_products: int = 1 << 11  # below this, packing the operands costs more than it saves
    wide: int = 128  # columns, over which a pass to transpose the rows is spread
    part_depth: int = 1024  # the least of each part of a deep product
    fewest_depth_parts: int = 4  # that must fit in the depth
    most_depth_parts: int = 16
    results_per_depth: int = 64  # a product with more has enough work for threads as it is
    deepest_product: int = UNLIMITED  # a deeper one is always split
    shortest_depth_run: int = 7  # of a row that is read in place
    longest_jump: int = 4  # between the elements of such a row; farther wastes cache lines
    fewest_channels: int = 4  # with fewer, core's decomposition does better along rows of pixels
    fewest_pixels: int = 48  # of a product, for a partial tile and a pass over the weights
    keeps_packed: bool = False  # whether packed weights last from one call to the next
    # From a product's columns and their size in bytes, the width of the panels that it reads.
    panel_width: Callable[[int, int], int] = lambda columns, itemsize: columns
