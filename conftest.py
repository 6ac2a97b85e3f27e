"""Tests that need torch or the halide backend are skipped where that is not installed."""

import re
from importlib.util import find_spec

import pytest

NO_HALIDE = r"No module named '(slope_)?halide'|no backend named 'halide'"


def skip_if_absent(report, path):
    """Turn a failure to find torch or halide, and no other failure, into a skip."""
    if report.failed and re.search(r"No module named '(func)?torch'$", report.longreprtext):
        report.outcome, report.longrepr = "skipped", (str(path), 1, "it needs torch")
    if (
        report.failed
        and re.search(NO_HALIDE, report.longreprtext)
        and not find_spec("slope_halide")
    ):
        report.outcome, report.longrepr = "skipped", (str(path), 1, "it needs halide")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """For modules that cannot be imported."""
    return skip_if_absent((yield), collector.path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """For single tests."""
    return skip_if_absent((yield), item.path)
