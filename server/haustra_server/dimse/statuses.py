"""From an error to a DIMSE status (PS3.4 B.2.3 and C.4, PS3.7 annex C)."""

import logging
from collections.abc import Mapping

from sqlalchemy.exc import DataError

from haustra import errors
from haustra.logs import log_failure
from haustra_dicom.objects.header import MismatchError

log = logging.getLogger(__name__)

SUCCESS = 0x0000
CLASS_NOT_SUPPORTED = 0x0122
UNRECOGNISED_OPERATION = 0x0211
OUT_OF_RESOURCES = 0xA700
CANNOT_MATCH = 0xA701
NONE_SENT = 0xA702
UNKNOWN_DESTINATION = 0xA801
NOT_ALL_SENT = 0xB000
CANCELLED = 0xFE00
PENDING = 0xFF00
PENDING_WITH_IGNORED_KEYS = 0xFF01

_LACKS = errors.TooLargeError, errors.UnavailableError, OSError, MemoryError
_COMMON: dict[type[Exception], int] = {
    errors.ForbiddenError: 0x0124,
    **dict.fromkeys(_LACKS, OUT_OF_RESOURCES),
    Exception: 0xC000,
}
STORE = _COMMON | {
    MismatchError: 0xA900,
    errors.InvalidInputError: 0xC000,
    DataError: 0xC000,
    Exception: OUT_OF_RESOURCES,
}
"""A sender gives an object up for any status but A700, so the others are for its own faults."""
FIND = _COMMON | {
    errors.InvalidInputError: 0xA900,
    errors.NotFoundError: 0xC001,
    errors.NotIndexedError: 0xC002,
}
RETRIEVE = _COMMON | {errors.InvalidInputError: 0xA900, **dict.fromkeys(_LACKS, CANNOT_MATCH)}


def is_warning(status: int) -> bool:
    return status >> 12 == 0xB or status in (0x0001, 0x0107, 0x0116)


def explain(error: Exception, codes: Mapping[type[Exception], int], what: str) -> tuple[int, str]:
    """Log the error, and return its status and a comment that names no patient."""
    log_failure(log, f"{what} was refused", error)
    return next(codes[kind] for kind in type(error).__mro__ if kind in codes), comment(error)


def comment(error: Exception) -> str:
    if isinstance(error, errors.HaustraError):
        return str(error)
    return (isinstance(error, OSError) and error.strerror) or "Internal error"
