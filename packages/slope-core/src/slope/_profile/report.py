"""`profile`, and what it shows: a table of kernels, and a trace."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from slope._base.atomic import replacing
from slope._base.sizes import at_sizes
from slope._base.source import Source
from slope._profile import work
from slope._profile.recording import Call, Span, open_logs


class KernelStats(NamedTuple):
    """One kernel's totals over a profile."""

    name: str  # as in the code that `lower` shows
    ops: str  # the op with the most arithmetic, its result, and how many others are fused with it
    lines: tuple[Source, ...]  # each has a `file`, a `line` and `backward`; the main op's is first
    runs: int
    seconds: float
    flops: int
    bytes: int  # of the arrays that it reads and writes, each counted once a run


class Profile:
    """The kernels that ran inside a `with` block. `slope.profile` makes one."""

    def __init__(self, trace: str | os.PathLike[str] | None, show: bool) -> None:
        self._trace, self._show = trace, show
        self._calls: list[Call] = []

    def __enter__(self) -> Self:
        if self._trace is not None:  # so that a bad path fails before the work, not after it
            folder = os.path.dirname(os.path.abspath(self._trace))
            if not os.path.isdir(folder):
                raise FileNotFoundError(f"profile: the folder {folder} does not exist. Create it.")
        open_logs[self] = self._calls
        return self

    def __exit__(self, error: object, *_: object) -> None:
        open_logs.pop(self, None)
        if error is None and self._show:
            print(self.table())
        if error is None and self._trace is not None:
            self.save_trace(self._trace)

    def _spans(self) -> Iterator[tuple[Call, Span, KernelStats]]:
        once: dict[Any, KernelStats] = {}
        for call in list(self._calls):
            for span in call.spans:
                kernel, sizes = span.kernel, call.sizes
                if (key := (id(kernel), *sizes.values())) not in once:
                    equations = work.by_weight(kernel.equations, sizes)
                    flops = at_sizes(sum(map(work.flops, equations)), sizes)
                    about = kernel.name, work.description(equations), work.lines(equations)
                    once[key] = KernelStats(*about, 1, 0, flops, at_sizes(kernel.bytes, sizes))
                one, runs = once[key], span.runs
                timed = one._replace(runs=runs, seconds=span.seconds)
                yield call, span, timed._replace(flops=one.flops * runs, bytes=one.bytes * runs)

    @property
    def kernels(self) -> list[KernelStats]:
        """The totals, slowest first. Runs of one kernel for the same lines are added together."""
        totals: dict[Any, list[Any]] = {}
        for _, _, stats in self._spans():
            before = totals.get(stats[:3], (0, 0, 0, 0))
            totals[stats[:3]] = [a + b for a, b in zip(before, stats[3:], strict=True)]
        rows = (KernelStats(*about, *amounts) for about, amounts in totals.items())
        return sorted(rows, key=lambda row: -row.seconds)

    def table(self, limit: int | None = 20) -> str:
        """The `limit` slowest kernels, or with None all of them, as text."""
        if not self._calls:
            return "no jitted function was called; eager ops are not profiled"
        kernels, total = self.kernels, sum(call.seconds for call in self._calls)
        rows = [["ms", "share", "runs", "GFLOP/s", "MB", "GB/s", "kernel", "ops", "source"]]
        for k in kernels[:limit]:
            rate = 1e-9 / k.seconds if k.seconds else 0
            numbers = f"{k.seconds * 1e3:.3f} {k.seconds / total:.1%} {k.runs} {k.flops * rate:.1f}"
            traffic = f"{k.bytes / 1e6:.2f} {k.bytes * rate:.1f}"
            rows.append([*numbers.split(), *traffic.split(), k.name, k.ops, _place(k.lines)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join((str.rjust if i < 6 else str.ljust)(row[i], n) for i, n in enumerate(widths))
            for row in rows
        ]
        if rest := kernels[len(rows) - 1 :]:
            lines.append(f"and {len(rest)} more, {sum(k.seconds for k in rest) * 1e3:.3f} ms")
        inside = sum(k.seconds for k in kernels)
        lines.append(
            f"{len(self._calls)} call(s) took {total * 1e3:.3f} ms, {inside * 1e3:.3f} in kernels"
        )
        return "\n".join(map(str.rstrip, lines))

    def __str__(self) -> str:
        return self.table()

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the calls and their kernels in Chrome's JSON trace format, which Perfetto opens."""
        import json

        calls = list(self._calls)
        origin = min((call.start for call in calls), default=0.0)
        threads = {thread: n for n, thread in enumerate(dict.fromkeys(c.thread for c in calls), 1)}

        def event(call: Call, name: str, start: float, seconds: float, /, **args: Any) -> Any:
            # Whole nanoseconds, inside the call: Perfetto drops slices that overlap partly.
            first, last = (
                round((min(max(at, call.start), call.start + call.seconds) - origin) * 1e9)
                for at in (start, start + seconds)
            )
            place = {"pid": 1, "tid": threads[call.thread], "ph": "X", "name": name}
            return {**place, "ts": first / 1e3, "dur": max(last - first - 1, 0) / 1e3, "args": args}

        events = [event(call, f"jit on {call.backend}", call.start, call.seconds) for call in calls]
        for call, span, k in self._spans():
            amounts = {"runs": k.runs, "flops": k.flops, "bytes": k.bytes}
            about = {"kernel": k.name, "source": "; ".join(map(str, k.lines))}
            events.append(event(call, k.ops or k.name, span.start, k.seconds, **about, **amounts))
        with replacing(os.fspath(path), "profile", "trace.json") as file:
            file.write(json.dumps({"traceEvents": events}).encode())


def _place(lines: tuple[Source, ...]) -> str:
    if not lines:
        return ""
    file, line, backward = lines[0]
    return f"{os.path.basename(file)}:{line}{' backward' * backward}"


def profile(trace: str | os.PathLike[str] | None = None, *, show: bool = True) -> Profile:
    """Time each kernel that jitted functions run, on any thread, inside a `with` block.

    When the block ends, it prints the slowest kernels with their source lines, unless `show` is
    false, and writes a trace that Perfetto opens to the path `trace`, if there is one.
    """
    return Profile(trace, show)
