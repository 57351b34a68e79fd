"""From an error to a DIMSE status (PS3.4 B.2.3 and C.4.1.1.4, PS3.7 annex C)."""

import logging
from collections.abc import Mapping

from pydicom import Dataset

from haustra import errors
from haustra.logs import log_failure
from haustra_dicom.header import MismatchError

log = logging.getLogger(__name__)

SUCCESS = 0x0000
PENDING = 0xFF00
PENDING_WITH_IGNORED_KEYS = 0xFF01
CANCELLED = 0xFE00

_COMMON: dict[type[Exception], int] = {
    errors.ForbiddenError: 0x0124,
    errors.TooLargeError: 0xA700,
    errors.UnavailableError: 0xA700,
    OSError: 0xA700,
    MemoryError: 0xA700,
    Exception: 0xC000,
}
STORE = _COMMON | {MismatchError: 0xA900}
FIND = _COMMON | {
    errors.InvalidInputError: 0xA900,
    errors.NotFoundError: 0xC001,
    errors.NotIndexedError: 0xC002,
}


def explain(error: Exception, codes: Mapping[type[Exception], int], what: str) -> tuple[int, str]:
    """Log the error, and return its status and a comment that names no patient."""
    log_failure(log, f"{what} was refused", error)
    if isinstance(error, errors.HaustraError):
        comment = str(error)
    else:
        comment = (isinstance(error, OSError) and error.strerror) or "Internal error"
    return next(codes[kind] for kind in type(error).__mro__ if kind in codes), comment


def failure(error: Exception, codes: Mapping[type[Exception], int], what: str) -> Dataset:
    log_failure(log, f"{what} was refused", error)
    if isinstance(error, errors.HaustraError):
        comment = str(error)
    else:
        comment = (isinstance(error, OSError) and error.strerror) or "Internal error"
    status = Dataset()
    status.Status = next(codes[kind] for kind in type(error).__mro__ if kind in codes)
    status.ErrorComment = comment.encode("ascii", "replace").decode().replace("\\", "/")[:64]
    return status
