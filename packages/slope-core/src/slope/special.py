"""Special functions, under the names of `torch.special`."""

from slope._ops.arithmetic import logit, sinc, xlogy
from slope._ops.elementwise import erf, exp2, expm1, log1p, round
from slope._ops.elementwise import sigmoid as expit
from slope._ops.incomplete_gamma import igamma as gammainc
from slope._ops.incomplete_gamma import igammac as gammaincc
from slope._ops.reductions import log_softmax, logsumexp, softmax
from slope._ops.special import (
    digamma,
    entr,
    erfc,
    erfcx,
    erfinv,
    i0,
    i0e,
    i1,
    i1e,
    log_ndtr,
    ndtr,
    ndtri,
    polygamma,
    xlog1py,
    zeta,
)
from slope._ops.special import lgamma as gammaln
from slope._ops.special import mvlgamma as multigammaln

psi, modified_bessel_i0, modified_bessel_i1 = digamma, i0, i1

# fmt: off
__all__ = [
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammainc",
    "gammaincc", "gammaln", "i0", "i0e", "i1", "i1e", "log1p", "log_ndtr", "log_softmax", "logit",
    "logsumexp", "modified_bessel_i0", "modified_bessel_i1", "multigammaln", "ndtr", "ndtri",
    "polygamma", "psi", "round", "sinc", "softmax", "xlog1py", "xlogy", "zeta",
]
# fmt: on
