"""The table of op calls that test_ops.py checks, split by theme."""

from op_table import composites, elementwise, lookup, products, reductions, shapes

THEMES = elementwise, reductions, shapes, lookup, products, composites
ROWS = [row for theme in THEMES for row in theme.ROWS]
