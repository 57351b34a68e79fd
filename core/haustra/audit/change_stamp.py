"""A cheap sign that something in the archive has changed, for pages that stay open."""

import sqlalchemy as sa

from haustra.audit.audit_log import Action
from haustra.db.schema import archive, audit_events, instances

_CHANGES = Action.EDIT, Action.CORRECT, Action.MERGE, Action.DELETE, Action.REJECT


def change_stamp(connection: sa.Connection) -> str:
    """Changes whenever an object arrives, a frame is indexed or someone changes a record.

    Every such change has its event in the audit trail. Each part is one entry of an index.
    """
    newest = [sa.select(sa.func.max(instances.c.id))]
    newest += [sa.select(sa.func.max(audit_events.c.id)).filter_by(action=a) for a in _CHANGES]
    parts = sa.select(archive.c.last_change, *(each.scalar_subquery() for each in newest))
    return ".".join(str(part or 0) for part in connection.execute(parts).one())
