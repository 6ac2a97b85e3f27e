"""The vocabulary that every layer shares: dtypes, sizes, values, pytrees and dispatch."""
