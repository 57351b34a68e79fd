"""From the tables of 0.1.0 to those of the next release."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _add_cleaning()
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


def _add_cleaning() -> None:
    key = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    outside_body = sa.Column("outside_body", sa.Boolean, nullable=False, server_default="0")
    op.add_column("features", outside_body)
    # No table refers to jobs, so SQLite can rebuild it without losing another's rows.
    with op.batch_alter_table("jobs", table_kwargs={"sqlite_autoincrement": True}) as jobs:
        jobs.add_column(sa.Column("feature_id", key))
        jobs.create_unique_constraint("uq_jobs_feature_id", ["feature_id"])
        jobs.create_foreign_key(
            "fk_jobs_feature_id", "features", ["feature_id"], ["id"], ondelete="CASCADE"
        )
    op.create_table(
        "cleanings",
        sa.Column("id", key, primary_key=True),
        sa.Column("instance_id", key, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("layout", sa.Text, nullable=False),
        sa.Column("draw", sa.BigInteger, nullable=False),
        sa.Column("held_back", sa.Text),
        sa.Column("doubt", sa.Double, nullable=False),
        sa.Column("field_x", sa.Integer, nullable=False),
        sa.Column("field_y", sa.Integer, nullable=False),
        sa.Column("votes", sa.LargeBinary, nullable=False),
        sa.Column("field_mask", sa.LargeBinary, nullable=False),
        sa.Column("blank", sa.LargeBinary, nullable=False),
        sa.Column("written", sa.LargeBinary, nullable=False),
        sa.Column("doubtful", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(["instance_id"], ["instances.id"], ondelete="CASCADE"),
        sa.UniqueConstraint("instance_id", "number"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_cleanings_revision_layout_draw", "cleanings", ["revision", "layout", "draw"]
    )
