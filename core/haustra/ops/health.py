"""Whether the archive keeps up: what the status page, the metrics and the doctor go by."""

import shutil
from dataclasses import dataclass

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.catalog.lookup import SERVING
from haustra.db.engine import Now
from haustra.db.schema import errands as errand_rows
from haustra.db.schema import jobs, refusals
from haustra.jobs import feature_versions, heartbeats
from haustra.jobs.job_queue import Priority
from haustra.ops.counts import Status, read_status
from haustra.pacs import outbox

QUEUES = [priority for priority in Priority if priority is not Priority.CLEAN_AHEAD]
"""Cleaning ahead fills idle time. Nobody waits for it, so its age tells of no trouble."""

LATE_SECONDS = 60
"""A frame from a tower that has waited this long is a sign of trouble. A backfill may wait."""
LOW_DISK_BYTES = 10 << 30
_REFUSAL_SECONDS = 3600
_ERRAND_SECONDS = 7 * 86400
"""Neither a refusal nor a failed errand can be dismissed, so each counts only for this long."""


@dataclass(frozen=True)
class Disk:
    name: str
    free: int
    total: int

    @property
    def summary(self) -> str:
        return f"The {self.name} disk has {self.free / 1e9:,.1f} of {self.total / 1e9:,.1f} GB free"

    @property
    def trouble(self) -> str | None:
        is_low = self.free < min(LOW_DISK_BYTES, self.total // 10)
        return f"{self.summary}. Add space, or set a retention policy." if is_low else None


@dataclass(frozen=True)
class Health:
    counts: Status
    oldest: dict[Priority, float]
    """How many seconds the oldest job of each priority has waited, where one does."""
    workers: list[heartbeats.WorkerState]
    versions: list[feature_versions.Version]
    disks: list[Disk]
    is_refusing: bool
    """Whether a caller or an object was turned away within the last hour."""
    failing_errands: int
    """Those of the last week that have failed, or wait to be tried again."""

    @property
    def troubles(self) -> list[str]:
        """Each in plain words, with what to do."""
        found = [*self.work_troubles, *filter(None, (disk.trouble for disk in self.disks))]
        if failed := self.counts.failed:
            objects = "1 object" if failed == 1 else f"{failed:,} objects"
            found.append(f"{objects} could not be indexed. See the Review page.")
        if uncleaned := self.counts.uncleaned:
            frames = "1 frame" if uncleaned == 1 else f"{uncleaned:,} frames"
            found.append(
                f"{frames} could not be cleaned for other patients' results. Read the workers' "
                "logs, and then run `haustra retry`."
            )
        if self.is_refusing:
            found.append("Something was refused within the last hour. See the Refusals page.")
        if self.failing_errands:
            found.append("A request or result has not reached its peer. See `haustra errands`.")
        return found

    @property
    def work_troubles(self) -> list[str]:
        found = [f"Worker {w.name} cannot work. {w.error}" for w in self.workers if w.error]
        found += [
            f"Worker {w.name} cannot reindex. {w.reindex_error}"
            for w in self.workers
            if w.reindex_error
        ]
        if not self.workers:
            found.append(
                "No worker is running, so new frames wait. Start `haustra serve`, and in a "
                "cluster `haustra worker`."
            )
        elif (waited := self.oldest.get(Priority.LIVE, 0)) > LATE_SECONDS:
            found.append(
                f"A frame has waited {waited:,.0f} s to be indexed. Read the workers' logs, or "
                "add a worker."
            )
        return found


def read_health(archive: Archive) -> Health:
    waiting = sa.select(Now() - jobs.c.queued_at).order_by(jobs.c.queued_at).limit(1)
    waiting = waiting.where(jobs.c.version_id == SERVING, jobs.c.error.is_(None))
    with archive.database.read() as connection:
        ages = {p: connection.scalar(waiting.where(jobs.c.priority == p.value)) for p in QUEUES}
        return Health(
            read_status(connection),
            {priority: max(age, 0) for priority, age in ages.items() if age is not None},
            heartbeats.alive(connection),
            feature_versions.all_versions(connection),
            _disks(archive),
            _is_refusing(connection),
            _failing_errands(connection),
        )


def _is_refusing(connection: sa.Connection) -> bool:
    lately = sa.exists().where(refusals.c.last_at > Now() - _REFUSAL_SECONDS)
    return bool(connection.scalar(sa.select(lately)))


def _failing_errands(connection: sa.Connection) -> int:
    """An errand that is not done has a remark only once an attempt has failed."""
    failing = sa.select(sa.func.count()).where(
        errand_rows.c.state != outbox.State.DONE,
        errand_rows.c.remark != "",
        errand_rows.c.asked_at > Now() - _ERRAND_SECONDS,
    )
    return connection.execute(failing).scalar_one()


def _disks(archive: Archive) -> list[Disk]:
    """The index's disk is listed only where it is not the data folder's."""
    disks: dict[int, Disk] = {}
    for name, folder in ("data", archive.settings.data), ("index", archive.settings.index_root):
        if folder.exists():
            usage = shutil.disk_usage(folder)
            disks.setdefault(folder.stat().st_dev, Disk(name, usage.free, usage.total))
    return list(disks.values())
