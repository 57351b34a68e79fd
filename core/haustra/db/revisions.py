"""The check that an edit was made on what the archive still holds.

Lesions, patients and users have a `revision`, which every update of their row raises (`schema`).
A form sends back the one that it showed, and an API call may.
"""

from haustra.errors import StaleError


def require_revision(what: str, current: int, seen: int | None) -> None:
    """Call it in the transaction that makes the change, once no one else can change the row."""
    if seen is not None and seen != current:
        raise StaleError(
            f"The {what} has changed since it was read, so nothing was done: look at it again"
        )
