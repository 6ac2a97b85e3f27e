"""Writes the tasks of stages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from slope.backend import Atom
from slope_iree._cpu import Tuning
from slope_iree._cpu.code import Array, Code, Index, Int, Span, share
from slope_iree._cpu.maps import write_map
from slope_iree._cpu.products import write_product
from slope_iree._cpu.reductions import write_across, write_along
from slope_iree._cpu.schedule import Across, Along, Map, Scheduled, schedule
from slope_iree._cpu.tiles import Tiles
from slope_iree._cpu.values import Task
from slope_loops.access import size_of
from slope_loops.building import copying
from slope_loops.extents import content, gcd
from slope_loops.stages import Stage

Arrays = Mapping[Atom, Array]


def _block(
    code: Code, stage: Stage, plan: Scheduled, arrays: Arrays, task: Int, block: Int
) -> None:
    """Each nest in turn. A result that has no array lasts only as long as the block."""
    (rows, size, _, period), own = plan.blocks, dict(arrays)
    each = period // size
    top, within = block // each * period, block % each
    start = top + within * size
    stop = top + (within + 1) * size + (within + 1) // each * (period % size)
    for x in stage.outputs:
        if x not in arrays:
            row = size_of(x) // rows
            array = code.scratch(plan.blocks.largest * row, x.dtype, task, plan.tasks)
            own[x] = array._replace(start=array.start - start * row)
    grain = size if period == rows else gcd(size, period)
    for nest, chosen in zip(stage.nests, plan.nests, strict=True):
        passes, whole = stage.passes(nest), Span.whole(nest.loops[0].extent)
        span = Span(start * passes, stop * passes, whole.extent, content(grain) * content(passes))
        writing = Task(
            code, task, plan.tasks, own, nest, span if plan.blocks.number != 1 else whole
        )
        match chosen:
            case Map():
                write_map(writing, chosen)
            case Along():
                write_along(writing, chosen)
            case Across():
                write_across(writing, chosen)
            case Tiles():
                alone = len(stage.nests) == 1
                blocks = share(whole.extent * chosen.blocks, task, plan.tasks) if alone else None
                write_product(writing, chosen, blocks)


def _task(code: Code, stage: Stage, plan: Scheduled, arrays: Arrays, task: Int) -> None:
    count = plan.blocks.number
    blocks = share(count, task, plan.tasks) if count != 1 else (0, 1)
    code.loop(blocks, partial(_block, code, stage, plan, arrays, task))


def in_turn(code: Code, stage: Stage, arrays: Arrays, tuning: Tuning) -> None:
    """Write a stage for one thread. An update starts with a copy, unless it is in place."""
    update = stage.nests[0].update
    if update and arrays.get(update.base) is not arrays[stage.outputs[0]]:
        in_turn(code, Stage([copying(update.base, stage.outputs[0])]), arrays, tuning)
    _task(code, stage, schedule(stage, *tuning), arrays, 0)


def side_by_side(code: Code, stages: Sequence[Stage], arrays: Arrays, tuning: Tuning) -> int:
    """Write the stages with a workgroup for each task, and return how many that makes."""
    plans, total = [schedule(stage, *tuning) for stage in stages], 0
    if all(plan.tasks == 1 for plan in plans):
        for stage, plan in zip(stages, plans, strict=True):
            _task(code, stage, plan, arrays, 0)
        return 1
    number = Index(code, code.let("stream.dispatch.workgroup.id[0] : index"))
    for stage, plan in zip(stages, plans, strict=True):
        own, write = number - total, partial(_task, code, stage, plan, arrays)
        if len(stages) == 1:
            write(number)
        else:  # a loop of one step or none
            code.loop((code.index_op("maxsi", own, 0), code.least(own + 1, plan.tasks)), write)
        total += plan.tasks
    return total
