"""From the tables of 0.1.0 to those of the next release."""

import hmac
import time
from collections import defaultdict

import sqlalchemy as sa
from alembic import op

from haustra.accounts.principals import folded
from haustra.catalog.patient_identity import fold_id, is_placeholder

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _add_cleaning()
    _add_dismissal_of_failures()
    _index_events_by_action()
    _keep_verdicts_of_rejected_objects()
    _add_revisions()
    _limit_trust_in_the_provider()
    _own_projects_by_account()
    _add_export_review()
    _add_dropped_frames()
    _keep_unidentified_out_of_exports()
    _fold_patient_ids()
    _tell_audited_patients_apart()


def _add_revisions() -> None:
    for table in "patients", "users":
        op.add_column(table, sa.Column("revision", sa.Integer, nullable=False, server_default="1"))


def _limit_trust_in_the_provider() -> None:
    op.add_column("users", sa.Column("vouched_until", sa.Double))
    vouch = sa.text("UPDATE users SET vouched_until = :until WHERE subject IS NOT NULL")
    op.execute(vouch.bindparams(until=time.time() + 7 * 86400))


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


def _own_projects_by_account() -> None:
    """A user and the tokens of one name become one account. A name that nobody has owns nothing."""
    op.add_column("tokens", sa.Column("account", sa.Text, nullable=False, server_default=""))
    connection = op.get_bind()
    users = connection.execute(sa.text("SELECT id, name FROM users"))
    accounts = {name: f"user {user_id}" for user_id, name in users}
    for token_id, name in connection.execute(sa.text("SELECT id, name FROM tokens")).all():
        account = accounts.setdefault(folded(name), f"token {token_id}")
        update = sa.text("UPDATE tokens SET account = :account WHERE id = :id")
        connection.execute(update, {"account": account, "id": token_id})
    for project_id, name in connection.execute(sa.text("SELECT id, owner FROM projects")).all():
        update = sa.text("UPDATE projects SET owner = :account WHERE id = :id")
        connection.execute(update, {"account": accounts.get(folded(name), ""), "id": project_id})


def _add_export_review() -> None:
    """Researchers' exports on the server were never reviewed, so they are made again for that."""
    for table, flag in ("exports", "needs_review"), ("export_frames", "overruled"):
        op.add_column(table, sa.Column(flag, sa.Boolean, nullable=False, server_default="0"))
    op.add_column("exports", sa.Column("released_at", sa.Double))
    op.add_column("export_frames", sa.Column("doubt", sa.Double))
    op.execute(
        """UPDATE exports SET needs_review = TRUE WHERE served AND project_id IN (
            SELECT id FROM projects WHERE owner IN (
                SELECT 'user ' || id FROM users WHERE role = 'researcher'
                UNION SELECT account FROM tokens WHERE role = 'researcher'))"""
    )
    again = sa.text(
        """UPDATE exports SET state = 'queued', progress = 0, attempts = 0, lease = NULL,
            leased_until = 0, expires_at = NULL
        WHERE needs_review AND state IN ('queued', 'running', 'done')
            AND (expires_at IS NULL OR expires_at > :now)"""
    )
    op.execute(again.bindparams(now=time.time()))
    # Whether a frame was exported in another split is not asked again. All else is.
    op.execute(
        """UPDATE export_frames SET left_out = NULL, duplicate_of = NULL
        WHERE left_out NOT LIKE 'it was exported in another split%'
            AND export_id IN (SELECT id FROM exports WHERE needs_review AND state = 'queued')"""
    )


def _add_dropped_frames() -> None:
    key = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "dropped_frames",
        sa.Column("id", key, primary_key=True),
        sa.Column("instance_id", key, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.ForeignKeyConstraint(["instance_id"], ["instances.id"], ondelete="CASCADE"),
        sa.UniqueConstraint("instance_id", "number"),
        sqlite_autoincrement=True,
    )


def _keep_unidentified_out_of_exports() -> None:
    flag = sa.Column("with_unidentified", sa.Boolean, nullable=False, server_default="0")
    op.add_column("exports", flag)
    connection = op.get_bind()
    held = sa.text(
        """SELECT DISTINCT export_id, patients.identifier FROM export_exams
        JOIN studies ON studies.id = study_id JOIN patients ON patients.id = studies.patient_id
        WHERE EXISTS (SELECT 1 FROM opt_outs)"""
    )
    withdraw = sa.text(
        """UPDATE exports SET state = 'withdrawn', lease = NULL,
            remark = 'It holds frames of no identifiable patient. Start it again'
        WHERE id = :id AND served AND state IN ('queued', 'running', 'done')"""
    )
    for export_id, identifier in connection.execute(held).all():
        if is_placeholder(identifier):
            connection.execute(withdraw, {"id": export_id})


def _keep_verdicts_of_rejected_objects() -> None:
    op.add_column("withheld", sa.Column("verdicts", sa.Text, nullable=False, server_default="[]"))


def _fold_patient_ids() -> None:
    for table in "patients", "former_ids":
        column = sa.Column("folded_identifier", sa.Text, nullable=False, server_default="")
        op.add_column(table, column)
        _store_folded(table, "identifier", "folded_identifier")
        op.create_index(f"ix_{table}_folded_identifier", table, ["folded_identifier"])
    _store_folded("opt_outs", "identifier", "folded")
    for table in "patients", "former_ids", "opt_outs":
        op.add_column(table, sa.Column("folded_issuer", sa.Text, nullable=False, server_default=""))
        _store_folded(table, "issuer", "folded_issuer")


def _store_folded(table: str, source: str, column: str) -> None:
    connection = op.get_bind()
    rows = connection.execute(sa.text(f"SELECT id, {source} FROM {table} WHERE {source} <> ''"))
    if values := [{"id": row_id, "folded": fold_id(text)} for row_id, text in rows]:
        connection.execute(sa.text(f"UPDATE {table} SET {column} = :folded WHERE id = :id"), values)


def _tell_audited_patients_apart() -> None:
    """Give each remembered exam its patient's key, as far as the hash of their ID tells it."""
    for column in (
        sa.Column("folded_digest", sa.Text, nullable=False, server_default=""),
        sa.Column("patient_key", sa.BigInteger, nullable=False, server_default="0"),
    ):
        op.add_column("audit_patients", column)
        op.create_index(f"ix_audit_patients_{column.name}", "audit_patients", [column.name])

    connection = op.get_bind()
    secret = connection.execute(sa.text("SELECT secret_key FROM archive")).scalar_one().encode()
    known_ids = (
        "SELECT id, identifier FROM patients UNION SELECT patient_id, identifier FROM former_ids"
    )
    bearers = defaultdict(set)
    for key, identifier in connection.execute(sa.text(known_ids)):
        bearers[hmac.digest(secret, f"audit {identifier}".encode(), "sha256").hex()].add(key)
    held = set(map(tuple, connection.execute(sa.text("SELECT patient_id, uid FROM studies"))))
    whole_patients = (
        "SELECT x.study_uid FROM audit_exams x JOIN audit_events e ON e.id = x.event_id "
        "WHERE e.action = 'delete' AND e.detail LIKE 'a patient,%'"
    )
    deleted_with_patient = set(connection.scalars(sa.text(whole_patients)))

    values = []
    keys_of_deleted: dict[str, int] = {}
    remembered = sa.text("SELECT id, digest, study_uid FROM audit_patients ORDER BY id")
    for row_id, digest, study_uid in connection.execute(remembered).all():
        keys = {key for key in bearers[digest] if (key, study_uid) in held}
        if not keys and len(bearers[digest]) == 1 and study_uid not in deleted_with_patient:
            keys = bearers[digest]
        key = min(keys) if keys else keys_of_deleted.setdefault(digest, -row_id)
        values.append({"id": row_id, "key": key})
    if values:
        update = sa.text("UPDATE audit_patients SET patient_key = :key WHERE id = :id")
        connection.execute(update, values)
