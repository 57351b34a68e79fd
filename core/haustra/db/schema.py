"""The database's tables. Times are Unix seconds; absent DICOM text is the empty string."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Text

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

_Key = BigInteger().with_variant(Integer, "sqlite")


def _table(name: str, *parts: sa.schema.SchemaItem) -> sa.Table:
    # Indexes and caches refer to rows by id, so an id must never be given out twice.
    key = Column("id", _Key, primary_key=True)
    return sa.Table(name, metadata, key, *parts, sqlite_autoincrement=True)


def _required(name: str, kind: Any = Text, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _child_of(table: sa.Table, name: str, *, nullable: bool = False) -> Column[int]:
    return Column(name, _Key, sa.ForeignKey(table.c.id, ondelete="CASCADE"), nullable=nullable)


def _revision(**options: Any) -> Column[int]:
    """Every update of the row raises it, so no writer can forget to. See `haustra.db.revisions`."""
    return _required("revision", Integer, onupdate=sa.text("revision + 1"), **options)


archive = _table(
    "archive",
    _required("uuid"),
    _required("secret_key"),
    _required("last_change", BigInteger),
    _required("has_folder", Boolean, server_default="0"),
    # New after a restore, when row ids come round again and so indexes and caches are void.
    _required("epoch", server_default=""),
)

patients = _table(
    "patients",
    _required("issuer"),
    _required("identifier", index=True),
    _required("folded_identifier", index=True, server_default=""),
    _required("folded_issuer", server_default=""),
    _required("name"),
    _required("folded_name", index=True),
    _required("birth_date"),
    _required("sex"),
    # The ID was already known with another birth date.
    _required("held", Boolean),
    # An admin has said who this is, so objects leave with this row's values in their headers.
    _required("corrected", Boolean, server_default="0"),
    _revision(server_default="1"),
    Index(None, "held"),
)

studies = _table(
    "studies",
    _child_of(patients, "patient_id"),
    _required("uid", index=True),
    _required("date"),
    _required("time"),
    _required("accession", index=True),
    _required("identifier"),
    _required("description"),
    _required("referrer"),
    _required("folded_referrer"),
    _required("institution", server_default=""),
    _required("procedure_codes", server_default=""),
    sa.UniqueConstraint("patient_id", "uid"),
    Index(None, "date", "time"),
)

series = _table(
    "series",
    _child_of(studies, "study_id"),
    _required("uid", index=True),
    _required("modality"),
    Column("number", Integer),
    _required("description"),
    _required("body_part"),
    _required("device"),
    _required("procedure"),
    *(_required(name, server_default="") for name in ("date", "time", "step_date", "step_time")),
    _required("requests", server_default=""),
    sa.UniqueConstraint("study_id", "uid"),
)

instances = _table(
    "instances",
    _child_of(series, "series_id"),
    _required("uid", index=True),
    _required("sha256", unique=True),
    _required("size", BigInteger),
    _required("sop_class"),
    _required("transfer_syntax"),
    Column("number", Integer),
    _required("frame_count", Integer),
    Column("width", Integer),
    Column("height", Integer),
    Column("bits", Integer),
    _required("indexable", Boolean),
    # Of a clip, once they are chosen: a JSON list of the frames that are indexed.
    Column("key_frames", Text),
    # An earlier instance has the same UID and other content.
    _required("conflict", Boolean),
    _required("conflict_accepted", Boolean, server_default="0"),
    # It could not be indexed, and someone has taken it off the review.
    _required("failure_dismissed", Boolean, server_default="0"),
    Index(
        None, "conflict", sqlite_where=sa.text("conflict = 1"), postgresql_where=sa.text("conflict")
    ),
    _required("source"),
    _required("received_at", Double),
    # With the UID, a query counts a study's instances from the index alone.
    Index(None, "series_id", "uid"),
)

versions = _table(
    "versions",
    _required("model"),
    # Names the weights and the feature code. Null until a worker has loaded the model.
    Column("fingerprint", Text),
    _required("state"),
    # How far into the change log frames have been checked for misfiles.
    _required("checked_position", BigInteger, server_default="0"),
)

features = _table(
    "features",
    _child_of(versions, "version_id"),
    _child_of(instances, "instance_id"),
    _required("number", Integer),
    _required("width", Integer),
    _required("height", Integer),
    _required("field_x", Integer),
    _required("field_y", Integer),
    _required("quality", Double),
    _required("light"),
    # A face, a wristband or a room, which is no result for another patient.
    _required("outside_body", Boolean, server_default="0"),
    # SQLite reads a row from its start, so the large values come last.
    _required("shape", LargeBinary),
    _required("embedding", LargeBinary),
    _required("colour", LargeBinary),
    _required("field_mask", LargeBinary),
    _required("depth_map", LargeBinary),
    _required("keypoints", LargeBinary),
    sa.UniqueConstraint("instance_id", "version_id", "number"),
    Index(None, "version_id"),
)

# What the cleaner found in a frame. It names the instance, so it outlives a reindex.
cleanings = _table(
    "cleanings",
    _child_of(instances, "instance_id"),
    _required("number", Integer),
    _required("revision", Integer),
    _required("layout"),
    # A fixed random number. The frames with the lowest are the sample of their layout.
    _required("draw", BigInteger),
    Column("held_back", Text),
    _required("doubt", Double),
    _required("field_x", Integer),
    _required("field_y", Integer),
    _required("votes", LargeBinary),
    _required("field_mask", LargeBinary),
    _required("blank", LargeBinary),
    _required("written", LargeBinary),
    _required("doubtful", LargeBinary),
    sa.UniqueConstraint("instance_id", "number"),
    Index(None, "revision", "layout", "draw"),
)

changes = sa.Table(
    "changes",
    metadata,
    Column("position", _Key, primary_key=True, autoincrement=False),
    _child_of(versions, "version_id"),
    _required("feature_id", BigInteger),
    Index(None, "version_id", "position"),
)

jobs = _table(
    "jobs",
    _child_of(versions, "version_id"),
    _child_of(instances, "instance_id", nullable=True),
    Column("upload", Text, index=True),
    # An indexed frame that is to be cleaned.
    _child_of(features, "feature_id", nullable=True),
    _required("priority", Integer),
    _required("queued_at", Double),
    _required("next_frame", Integer, default=1),
    _required("attempts", Integer, default=0),
    Column("lease", Text, index=True),
    _required("leased_until", Double, default=0),
    # Frames that could not be read and were passed over, and the first one's number and reason.
    _required("skipped", Integer, default=0),
    Column("skipped_frame", Integer),
    Column("skipped_error", Text),
    # How many more turns take one frame each, since a worker died holding the job.
    _required("careful", Integer, server_default="0"),
    # Frames that killed their workers and were passed over: a JSON list of [first, last].
    _required("deadly", server_default="[]"),
    # How far the choice of a clip's key frames has come, and whether it is complete.
    Column("choice", LargeBinary),
    _required("chosen", Boolean, server_default="0"),
    # Set once the job has ended without indexing every frame.
    Column("error", Text),
    sa.UniqueConstraint("instance_id", "version_id"),
    sa.UniqueConstraint("feature_id"),
    Index(None, "version_id", "priority", "queued_at", "id"),
)

# Two frames of one scene under different patients. It names instances, so it outlives a reindex.
misfiles = _table(
    "misfiles",
    _child_of(instances, "first_instance_id"),
    _required("first_number", Integer),
    _child_of(instances, "second_instance_id"),
    _required("second_number", Integer),
    _required("found_at", Double),
    Column("dismissed_by", Text),
    Column("dismissed_at", Double),
    # Each frame is flagged once, with the earlier frame that it repeats best.
    sa.UniqueConstraint("second_instance_id", "second_number"),
    Index(None, "first_instance_id"),
)

workers = _table(
    "workers",
    _required("name", unique=True),
    _required("seen_at", Double),
    _required("device"),
    Column("error", Text),
    Column("reindex_error", Text),
)

users = _table(
    "users",
    _required("name", unique=True),
    _required("role"),
    # Empty for a user of single sign-on, who has a subject: the provider and its name for them.
    _required("password_hash"),
    Column("subject", Text, unique=True),
    # Until when the provider's last word on such a user's role is relied on.
    Column("vouched_until", Double),
    Column("expires_at", Double),
    _revision(server_default="1"),
)

login_attempts = _table(
    "login_attempts",
    _required("at", Double, index=True),
    # A keyed hash, since passwords get typed into the field for the name.
    _required("account", index=True),
    _required("address", index=True),
)

tokens = _table(
    "tokens",
    _required("sha256", unique=True),
    _required("kind"),
    _required("name"),
    _required("role"),
    _child_of(users, "user_id", nullable=True),
    # The key under which its holder owns things, which no later namesake gets.
    _required("account", server_default=""),
    _required("created_at", Double),
    Column("used_at", Double),
    Column("expires_at", Double),
)

peers = _table(
    "peers",
    _required("ae_title", unique=True),
    _required("host"),
    Column("port", Integer),
    _required("allow"),
    _required("issuer"),
    _required("tls", Boolean, server_default="0"),
)

refusals = _table(
    "refusals",
    _required("cause"),
    _required("ae_title"),
    _required("address"),
    _required("detail"),
    _required("times", BigInteger),
    _required("last_at", Double),
    sa.UniqueConstraint("cause", "ae_title", "address", "detail"),
)

audit_events = _table(
    "audit_events",
    _required("at", Double),
    _required("kind"),
    _required("actor"),
    _required("role"),
    _required("address"),
    _required("action"),
    _required("detail"),
    _required("exam_count", Integer),
    # The first of its studies.
    _required("study_uid"),
    Index(None, "action", "id"),
)

# Studies are named by UID and not by a foreign key, so that the trail outlives them.
audit_exams = sa.Table(
    "audit_exams",
    metadata,
    Column("event_id", _Key, primary_key=True, autoincrement=False),
    Column("study_uid", Text, primary_key=True, index=True),
    sqlite_with_rowid=False,
)

# Whose a study was before it was deleted or moved. The patient's row may have gone.
audit_patients = _table(
    "audit_patients",
    # Keyed hashes of the ID as it was written, and folded. Release 0.1.0 kept only the first.
    _required("digest", index=True),
    _required("folded_digest", index=True, server_default=""),
    _required("study_uid"),
    # The id of their row, or a negative number if release 0.1.0 deleted it.
    _required("patient_key", BigInteger, index=True, server_default="0"),
)

# A pair of frames is stored in one order, the lower (instance, number) first.
verdicts = _table(
    "verdicts",
    _child_of(instances, "first_instance_id"),
    _required("first_number", Integer),
    _child_of(instances, "second_instance_id"),
    _required("second_number", Integer),
    _required("judgement"),
    _required("actor"),
    _required("at", Double),
    Index(None, "first_instance_id"),
    Index(None, "second_instance_id"),
)

lesions = _table(
    "lesions",
    _child_of(studies, "study_id"),
    _required("number", Integer),
    _revision(default=1),
    # Shared by the lesions that are one site, seen in several studies.
    _required("site", index=True),
    Column("segment", Text),
    _required("size"),
    Column("paris", Text),
    Column("histology", Text),
    _required("histology_text"),
    _required("histology_source"),
    _required("specimen"),
    _required("note"),
    sa.UniqueConstraint("study_id", "number"),
)

lesion_frames = _table(
    "lesion_frames",
    _child_of(lesions, "lesion_id"),
    _child_of(instances, "instance_id"),
    _required("number", Integer),
    *(Column(name, Integer) for name in ("x", "y", "width", "height")),
    sa.UniqueConstraint("lesion_id", "instance_id", "number"),
    Index(None, "instance_id"),
)

# Something to ask of a peer, or to tell it, which is tried until it is done.
errands = _table(
    "errands",
    _required("kind"),
    _required("peer"),
    # Asking twice for one thing finds the same row.
    _required("key"),
    _child_of(studies, "study_id", nullable=True),
    _child_of(instances, "instance_id", nullable=True),
    _required("details"),
    _required("actor"),
    _required("asked_at", Double),
    _required("state"),
    # When it is next tried, which under a lease is when the lease ends.
    _required("due_at", Double),
    Column("lease", Text),
    _required("attempts", Integer),
    _required("remark"),
    sa.UniqueConstraint("kind", "peer", "key"),
    Index(None, "state", "due_at"),
    Index(None, "study_id"),
    Index(None, "instance_id"),
)

# Studies that a peer was asked to send, so that they are not taken for live ones.
fetches = sa.Table(
    "fetches",
    metadata,
    Column("study_uid", Text, primary_key=True),
    _required("until", Double),
)

# A patient's details before a merge or a correction, or those that a study was misfiled under.
aliases = _table(
    "aliases",
    _child_of(patients, "patient_id"),
    _required("issuer"),
    _required("identifier", index=True),
    _required("folded_name"),
    _required("birth_date"),
    # Set where the name is another person's, under which this one study was misfiled.
    _required("study_uid"),
    Index(None, "patient_id"),
)

# Files, caches and free pages that a deletion has yet to clear.
erasures = _table(
    "erasures",
    _required("sha256", index=True),
    _required("at", Double),
    _required("due_at", Double, index=True),
    _required("cleared_once", Boolean, server_default="0"),
)

rejection_notes = _table(
    "rejection_notes",
    _child_of(patients, "patient_id"),
    _required("study_uid"),
    _required("uid", index=True),
    _required("sha256", unique=True),
    _required("size", BigInteger),
    _required("reason"),
    _required("source"),
    _required("received_at", Double),
    Column("undone_by", Text),
    Index(None, "patient_id"),
)

# The instances that a note names, whether or not they have arrived.
rejections = _table(
    "rejections",
    _child_of(rejection_notes, "note_id"),
    _required("study_uid"),
    _required("uid", index=True),
    Index(None, "note_id"),
)

# Rejected objects. Their files are kept, but they have no row in `instances`.
withheld = _table(
    "withheld",
    _child_of(rejection_notes, "note_id"),
    _required("study_uid"),
    _required("sha256", unique=True),
    _required("size", BigInteger),
    _required("source"),
    # JSON: its marks on lesions, its verdicts, and the study's lesions if the study went with it.
    _required("marks", server_default="[]"),
    _required("verdicts", server_default="[]"),
    _required("lesions", server_default="[]"),
    Index(None, "note_id"),
)

# Who else sent an instance that was already here. Storage Commitment answers only its senders.
resends = sa.Table(
    "resends",
    metadata,
    _child_of(instances, "instance_id"),
    _required("source"),
    sa.PrimaryKeyConstraint("instance_id", "source"),
)

# An opt-out names an ID and not a row, so that it holds before a patient arrives and after.
opt_outs = _table(
    "opt_outs",
    _required("identifier"),
    _required("folded", index=True),
    # Empty for any issuer.
    _required("issuer"),
    _required("folded_issuer", server_default=""),
    _required("actor"),
    _required("at", Double),
    sa.UniqueConstraint("identifier", "issuer"),
)

# The IDs that a patient had before a merge or a correction. People may still type one.
former_ids = _table(
    "former_ids",
    _child_of(patients, "patient_id"),
    _required("identifier"),
    _required("folded_identifier", index=True, server_default=""),
    _required("folded_issuer", server_default=""),
    _required("issuer"),
    Index(None, "patient_id"),
)

projects = _table(
    "projects",
    _required("name", unique=True),
    # The key of the account that may use it, beside admins. Empty if there is none.
    _required("owner"),
    _required("secret"),
    _required("created_at", Double),
)

# A project's patients and frames keep their split for good, so these have no other foreign key.
project_patients = _table(
    "project_patients",
    _child_of(projects, "project_id"),
    _required("patient_id", BigInteger),
    # A keyed hash of the ID at the first export. The date shift follows from it.
    _required("pseudonym"),
    _required("split"),
    sa.UniqueConstraint("project_id", "patient_id"),
    sa.UniqueConstraint("project_id", "pseudonym"),
)

project_frames = _table(
    "project_frames",
    _child_of(projects, "project_id"),
    _required("pseudonym"),
    _required("instance_id", BigInteger, index=True),
    _required("number", Integer),
    _required("split"),
    sa.UniqueConstraint("project_id", "pseudonym"),
)

exports = _table(
    "exports",
    # Random, so that it tells nothing of other exports.
    _required("name", unique=True),
    _child_of(projects, "project_id"),
    _required("actor"),
    _required("cohort"),
    _required("dicom", Boolean),
    # False for one that the command line writes to a folder.
    _required("served", Boolean),
    _required("state", index=True),
    _required("remark", server_default=""),
    *(_required(name, Integer, server_default="0") for name in ("total", "unindexed")),
    _required("progress", Double, server_default="0"),
    Column("exported", Integer),
    Column("model", Text),
    Column("size", BigInteger),
    Column("sha256", Text),
    _required("attempts", Integer, server_default="0"),
    Column("lease", Text),
    _required("leased_until", Double, server_default="0"),
    _required("created_at", Double),
    Column("expires_at", Double),
    Column("downloaded_at", Double),
    # Only such an export is ever a researcher's, and it is done only after its release.
    _required("needs_review", Boolean, server_default="0"),
    Column("released_at", Double),
    # An admin asked for frames of no identifiable patient.
    _required("with_unidentified", Boolean, server_default="0"),
)

# An export's snapshot: its studies, frames and lesions as they were when it was asked for.
export_exams = _table(
    "export_exams",
    _child_of(exports, "export_id"),
    _child_of(studies, "study_id"),
    *(_required(name) for name in ("date", "birth_date", "sex")),
    # Set when the study's frames have been cleaned.
    *(Column(name, Text) for name in ("patient", "pseudonym", "split")),
    sa.UniqueConstraint("export_id", "study_id"),
    Index(None, "study_id"),
)

export_frames = _table(
    "export_frames",
    _child_of(exports, "export_id"),
    _required("study_id", BigInteger),
    _child_of(instances, "instance_id"),
    _required("number", Integer),
    *(_required(name) for name in ("device", "procedure")),
    *(Column(name, Text) for name in ("pseudonym", "left_out", "duplicate_of")),
    # For a review: the cleaner's doubt, and whether an admin dropped the frame or restored it.
    Column("doubt", Double),
    _required("overruled", Boolean, server_default="0"),
    Index(None, "export_id", "study_id"),
    Index(None, "export_id", "pseudonym"),
    Index(None, "instance_id"),
)

# Frames that an admin dropped in an export's review. They stay out of other exports too.
dropped_frames = _table(
    "dropped_frames",
    _child_of(instances, "instance_id"),
    _required("number", Integer),
    sa.UniqueConstraint("instance_id", "number"),
)

export_marks = _table(
    "export_marks",
    _child_of(export_frames, "frame_id"),
    _required("number", Integer),
    _required("site"),
    *(Column(name, Text) for name in ("segment", "size", "paris", "histology")),
    *(Column(name, Integer) for name in ("x", "y", "width", "height")),
    Index(None, "frame_id"),
)

# Whom a finished export held, as a keyed hash of the ID. It outlives the export and the patient.
export_patients = _table(
    "export_patients",
    _child_of(exports, "export_id"),
    _required("digest", index=True),
    sa.UniqueConstraint("export_id", "digest"),
)
