"""The direct backends. A new one is a file here and a row below."""

from ridgesolve.backends import cholesky, inverse, qr, svd
from ridgesolve.backends.base import Backend

BACKENDS: dict[str, Backend] = {
    "inverse": Backend(inverse.factor, inverse.textbook, triangular=False),
    "cholesky": Backend(cholesky.factor, cholesky.textbook, triangular=False),
    "qr": Backend(qr.factor, qr.textbook, triangular=True),
    "svd": Backend(svd.factor, svd.textbook, triangular=True, finds_rank=True),
}
