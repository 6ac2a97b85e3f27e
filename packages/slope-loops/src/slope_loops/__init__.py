"""The middle end of Slope's compilers: from a Program to fused loop nests.

It is internal to the backends, which pin its minor version, and offers programs no interface.
"""

__all__: list[str] = []
