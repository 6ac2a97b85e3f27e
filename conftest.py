"""Where torch is not installed, the test modules that import it as their oracle are skipped."""

import re

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Turn a module's failure to import torch, and no other failure, into a skip."""
    report = yield
    if report.failed and re.search(r"No module named '(func)?torch'$", report.longreprtext):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 1, "it needs torch")
    return report
