"""What `haustra doctor` reports."""

from dataclasses import dataclass
from enum import StrEnum


class Level(StrEnum):
    OK = "ok"
    NOTE = "note"
    """Worth knowing, but the archive works."""
    FAULT = "FAULT"


@dataclass(frozen=True)
class CheckResult:
    level: Level
    text: str
    """Unless all is well, it says what to do."""


def ok(text: str) -> CheckResult:
    return CheckResult(Level.OK, text)


def note(text: str) -> CheckResult:
    return CheckResult(Level.NOTE, text)


def fault(text: str) -> CheckResult:
    return CheckResult(Level.FAULT, text)
