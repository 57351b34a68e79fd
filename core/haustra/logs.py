"""Logging that keeps patients' details out of the log."""

import logging
import traceback
import warnings

from haustra.errors import HaustraError

# These quote the values of elements and queries, at every level.
_SILENCED = ("pydicom", "pynetdicom")
_OURS = ("haustra", "haustra_dicom", "haustra_server", "haustra_workers")


def configure_logging(level: str) -> None:
    logging.basicConfig(
        level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s"
    )
    for name in _SILENCED:
        logging.getLogger(name).propagate = False
        warnings.filterwarnings("ignore", module=name)
    for name in _OURS:
        logging.getLogger(name).setLevel(level)


def log_failure(log: logging.Logger, what: str, error: BaseException) -> None:
    """Log an error. An unforeseen one may quote patient data, so only its kind and place are."""
    if isinstance(error, HaustraError | OSError):
        log.error("%s: %s", what, error)
    else:
        place = "".join(traceback.format_tb(error.__traceback__))
        log.error("%s: %s\n%s", what, type(error).__name__, place.rstrip())
