"""Studies of no identifiable patient. Any of them may belong to someone who has opted out."""

import sqlalchemy as sa

from haustra.catalog.patient_identity import is_placeholder
from haustra.db.schema import export_exams, exports, opt_outs, patients, studies
from haustra.export.states import State, end

_WITHDRAWN = (
    "It holds frames of no identifiable patient, and someone has since opted out. Start it again"
)


def barred(connection: sa.Connection) -> sa.ColumnElement[bool]:
    """On the table of studies: those with a blank or placeholder ID, while any opt-out exists."""
    identifiers = connection.scalars(sa.select(patients.c.identifier).distinct())
    placeholders = [identifier for identifier in identifiers if is_placeholder(identifier)]
    nobody = sa.select(patients.c.id).where(patients.c.identifier.in_(placeholders))
    any_opt_out = sa.select(opt_outs.c.id).exists()
    return any_opt_out & studies.c.patient_id.in_(nobody.correlate(None))


def withdraw(connection: sa.Connection) -> int:
    """End the exports that hold barred studies unasked, and count them.

    It needs the catalogue lock.
    """
    holding = sa.select(export_exams.c.export_id).join(studies).where(barred(connection))
    unasked = exports.c.id.in_(holding) & ~exports.c.with_unidentified
    return end(connection, unasked, State.WITHDRAWN, _WITHDRAWN)
