"""From the tables of 0.1.0 to those of the next release."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _add_dismissal_of_failures()
    _index_events_by_action()
    _add_revisions()


def _add_revisions() -> None:
    for table in "patients", "users":
        op.add_column(table, sa.Column("revision", sa.Integer, nullable=False, server_default="1"))


def _add_dismissal_of_failures() -> None:
    column = sa.Column("failure_dismissed", sa.Boolean, nullable=False, server_default="0")
    op.add_column("instances", column)


def _index_events_by_action() -> None:
    op.create_index("ix_audit_events_action_id", "audit_events", ["action", "id"])
