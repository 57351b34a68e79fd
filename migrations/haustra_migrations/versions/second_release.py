"""From the tables of 0.1.0 to those of the next release."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _add_revisions()


def _add_revisions() -> None:
    for table in "patients", "users":
        op.add_column(table, sa.Column("revision", sa.Integer, nullable=False, server_default="1"))
