"""Checks for backends and for derivatives. They need eager ops, and no test framework."""

from slope.testing._compare import assert_close
from slope.testing._conformance import GROUPS, check_conformance
from slope.testing._gradients import check_grads
from slope.testing._programs.checking import check_random_programs

__all__ = ["GROUPS", "assert_close", "check_conformance", "check_grads", "check_random_programs"]
