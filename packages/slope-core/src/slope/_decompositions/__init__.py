"""Primitives written in terms of simpler ones, for the compilers that lack them.

They use only IEEE arithmetic and integer operations, so every backend gets the same answer. A
backend must not reassociate float arithmetic in them; fusing a multiply with an add is fine.
"""
