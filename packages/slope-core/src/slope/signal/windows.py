"""Windows of `M` points, which also take `dtype` and `device`.

If `sym`, a window is symmetric, as for a filter. Otherwise it is periodic, as for a spectrum: one
longer, less its last point.
"""

from slope._ops.tapers import (
    bartlett,
    blackman,
    cosine,
    exponential,
    gaussian,
    general_cosine,
    general_hamming,
    hamming,
    hann,
    kaiser,
    nuttall,
)

# fmt: off
__all__ = [
    "bartlett", "blackman", "cosine", "exponential", "gaussian", "general_cosine",
    "general_hamming", "hamming", "hann", "kaiser", "nuttall",
]
# fmt: on
