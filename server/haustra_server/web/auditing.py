"""Recording requests in the audit trail.

A route calls `record` to say what it showed or changed. One that does not is recorded all the
same, with the exams that its address names, unless it is marked `unrecorded`.
"""

from collections.abc import Iterable

from flask import g

from haustra import audit
from haustra.audit import Action
from haustra_server.web.access import View
from haustra_server.web.context import archive, principal


def record(action: Action, exams: Iterable[str] = (), detail: str = "") -> None:
    """`audit.record`, for whoever made this request."""
    audit.record(archive().database, principal(), action, exams, detail)
    g.recorded = True


def unrecorded(view: View) -> View:
    """Mark a route that shows nothing of any patient, or whose work records its own event."""
    vars(view)["unrecorded"] = True
    return view
