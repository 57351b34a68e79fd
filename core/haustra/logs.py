"""Logging that keeps patients' details out of the log."""

import logging
import threading
import traceback
import warnings

from pythonjsonlogger.json import JsonFormatter

from haustra.errors import HaustraError
from haustra.settings import Settings

# These quote the values of elements and queries, at every level.
_SILENCED = ("pydicom", "pynetdicom", "highdicom")
_OURS = ("haustra", "haustra_dicom", "haustra_server", "haustra_workers")


def configure_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_json() if settings.log_format == "json" else _text())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    for name in _SILENCED:
        logging.getLogger(name).propagate = False
        warnings.filterwarnings("ignore", module=name)
    for name in _OURS:
        logging.getLogger(name).setLevel(settings.log_level)


def log_uncaught_errors() -> None:
    """Python's own report of an error that ends a thread would quote its message."""
    log = logging.getLogger("haustra")
    threading.excepthook = lambda hook: log_failure(
        log, "A thread failed", hook.exc_value or hook.exc_type()
    )


def log_failure(log: logging.Logger, what: str, error: BaseException) -> None:
    """Log an error. An unforeseen one may quote patient data, so only its kind and place are."""
    kind = {"error": type(error).__name__}
    if isinstance(error, HaustraError | OSError):
        log.error("%s: %s", what, error, extra=kind)
    else:
        place = "".join(traceback.format_tb(error.__traceback__))
        log.error("%s: %s\n%s", what, kind["error"], place.rstrip(), extra=kind)


def _text() -> logging.Formatter:
    return logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")


def _json() -> logging.Formatter:
    return JsonFormatter(
        ["levelname", "name", "processName", "process", "message"],
        rename_fields={
            "levelname": "level",
            "name": "logger",
            "processName": "part",
            "process": "pid",
        },
        timestamp="time",
    )
