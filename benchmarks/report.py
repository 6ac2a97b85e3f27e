"""Prints the tables, and draws the chart, of measurements that `run.py --json` has kept."""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import chart
import results
from measuring import PEERS
from ratios import TORCH, ratio
from results import Results
from work import work
from workloads import WORKLOADS, Workload


def table(header: list[str], rows: Iterable[list[str]]) -> None:
    if body := list(rows):
        print()
        for row in [header, ["---"] * len(header), *body]:
            print(f"| {' | '.join(row)} |")


def _labels(rows: Iterable[dict[str, Any]]) -> list[str]:
    """The backends, and then the peers."""
    found = {label for row in rows for label in row}
    return sorted(found - set(PEERS)) + [peer for peer in PEERS if peer in found]


def _three_digits(number: float) -> str:
    return f"{number:.3g}" if number < 100 else f"{number:,.0f}"


def show_machine(machine: dict[str, Any]) -> None:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    rates = ", ".join(f"{rate:.0f} GB/s from {mb} MB" for mb, rate in machine["bandwidth"].items())
    print(f"{machine['cores']} cores of {machine['processor']}; {versions}.")
    print(f"Measured peaks: {machine['gflops']:.0f} GFLOP/s in float32; reading {rates}.")


def show_ratios(group: str, rows: dict[str, Any]) -> None:
    labels = _labels(rows.values())
    backends = [label for label in labels if label not in PEERS]
    peers = dict.fromkeys(TORCH if "torch" in x else x for x in labels if x in PEERS)
    pairs = [(b, peer) for b in backends for peer in peers if b != "numpy" or peer == TORCH]
    lines, columns = [], [[] for _ in pairs]
    for name, row in rows.items():
        lines.append([name, *(_three_digits(row[b]["ms"]) if b in row else "" for b in backends)])
        for pair, column in zip(pairs, columns, strict=True):
            if found := ratio(row, *pair):
                column.append(found)
            lines[-1].append(f"{column[-1]:.2f}" if found else "")
    if group != "models":
        means = (f"{statistics.geometric_mean(each):.2f}" if each else "" for each in columns)
        lines.append(["geometric mean", *[""] * len(backends), *means])
    table([group, *(f"{b} ms" for b in backends), *(f"{b} / {p}" for b, p in pairs)], lines)


def bound(workload: Workload, machine: dict[str, Any]) -> tuple[float, str]:
    """The least time in ms at the machine's peaks, and the amount of work that sets it."""
    flops, size = work(workload)
    rates = [rate for mb, rate in machine["bandwidth"].items() if int(mb) * 1e6 <= size]
    bandwidth = rates[-1] if rates else max(machine["bandwidth"].values())
    return max(
        (flops / machine["gflops"] / 1e6, f"{flops / 1e9:.3g} GFLOP"),
        (size / bandwidth / 1e6, f"{size / 1e6:.3g} MB"),
    )


def show_fractions(rows: dict[str, Any], machine: dict[str, Any]) -> None:
    labels, lines = _labels(rows.values()), []
    for name, row in rows.items():
        least, amount = bound(WORKLOADS[name], machine)
        shares = (f"{least / row[label]['ms']:.0%}" if label in row else "" for label in labels)
        lines.append([name, amount, *shares])
    table(["fraction of peak", "work", *labels], lines)


def show_costs(name: str, row: dict[str, Any]) -> None:
    def line(label: str) -> list[str]:
        figures = [("first_call", ".2f"), ("peak_mb", ".0f"), ("growth_mb", ".0f")]
        states = row[label].values()
        return [label, *(", ".join(format(s[key], form) for s in states) for key, form in figures)]

    header = [f"{name}: cold, cached", "first call, s", "peak memory, MB", "its growth, MB"]
    table(header, map(line, row))


def show_growth(measured: Results) -> None:
    table(
        ["backend", "layers", "cold first call, s", "train step, ms"],
        (
            [backend, count, f"{figures['first_call']:.1f}", _three_digits(figures["ms"])]
            for backend, row in measured["layers"].items()
            for count, figures in row.items()
        ),
    )
    for backend, row in measured["attention"].items():
        sizes = [f"{figures['growth_mb']:.0f}" for figures in row.values()]
        table(["attention's length", *row], [[f"memory growth on {backend}, MB", *sizes]])


def show(measured: Results, chart_file: Path | None) -> None:
    times = {name: measured["times"][name] for name in WORKLOADS if name in measured["times"]}
    show_machine(measured["machine"])
    for group in dict.fromkeys(WORKLOADS[name].group for name in times):
        show_ratios(group, {n: row for n, row in times.items() if WORKLOADS[n].group == group})
    show_fractions(times, measured["machine"])
    for name, row in measured["costs"].items():
        show_costs(name, row)
    show_growth(measured)
    if chart_file:
        chart_file.write_text(chart.draw(measured))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("--chart", type=Path, help="draw the ratios in this SVG file")
    args = parser.parse_args()
    show(results.load(args.json), args.chart)
