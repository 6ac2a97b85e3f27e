"""The table of op calls that test_ops.py checks, split by theme."""

from op_table import elementwise, lookup, products, reductions, shapes

ROWS = [row for theme in (elementwise, reductions, shapes, lookup, products) for row in theme.ROWS]
