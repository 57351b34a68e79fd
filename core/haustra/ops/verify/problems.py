"""What an audit can find, and what to do about it."""

from dataclasses import dataclass, field
from enum import Enum

_MEND = (
    "Copy the file of the same name from a backup's objects folder. Or have its sender send it "
    "again, or delete its exam."
)
_REPAIR = "Run `haustra verify --repair`."


class Fault(Enum):
    MISSING = "Files that are missing", _MEND
    DAMAGED = "Files that are damaged or cannot be read", _MEND
    STRAY = (
        "Files that no row names",
        "Either they were never acknowledged, or the database is older than they are. Take each "
        "in with `haustra import FILE`, or remove it.",
    )
    EXPOSED = "Open to other users", "Run `chmod -R go=` on each."
    DATABASE = "Damage in the database", "Stop the server, and restore the latest backup."
    UNQUEUED = "Objects that are neither indexed nor waiting to be", _REPAIR
    INDEX = "Frames that this host's index has wrong", _REPAIR
    UNERASED = (
        "Deletions that are not cleared away",
        f"{_REPAIR} If they stay, its log names the cause.",
    )

    def __init__(self, title: str, advice: str) -> None:
        self.title, self.advice = title, advice


@dataclass
class Report:
    files: int = 0
    bytes: int = 0
    frames: int = 0
    findings: dict[Fault, list[str]] = field(default_factory=dict)
    """For each kind of fault that was found, its paths or UIDs."""

    def note(self, fault: Fault, *subjects: object) -> None:
        if subjects:
            self.findings.setdefault(fault, []).extend(map(str, subjects))
