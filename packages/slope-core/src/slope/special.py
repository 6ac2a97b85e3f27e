"""Special functions, under the names of `torch.special`."""

from slope._ops.arithmetic import erfinv, logit, sinc, xlogy
from slope._ops.elementwise import erf, exp2, expm1, log1p
from slope._ops.elementwise import sigmoid as expit
from slope._ops.reductions import log_softmax, logsumexp, softmax

# fmt: off
__all__ = [
    "erf", "erfinv", "exp2", "expit", "expm1", "log1p", "log_softmax", "logit", "logsumexp", "sinc",
    "softmax", "xlogy",
]
# fmt: on
