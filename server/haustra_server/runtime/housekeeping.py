"""Periodic tasks: finishing deletions and undone rejections, and applying the retention policy."""

import time

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.lifecycle import purge, retention
from haustra.lifecycle.iocm.managing import next_to_readmit

_FIRST_SECONDS = 300
"""A policy that was set by mistake can still be taken back."""
_RETENTION_SECONDS = 3600
_READMISSION_SECONDS = 600
_STRAYS_SECONDS = 86400
"""Finding files without a row takes a walk through the whole store."""


class Housekeeping:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._retention_due = time.monotonic() + _FIRST_SECONDS
        self._readmission_due = 0.0
        self._strays_due = time.monotonic() + _FIRST_SECONDS

    def run_due_tasks(self) -> None:
        archive = self._archive
        purge.catch_up(archive)
        if time.monotonic() >= self._readmission_due and next_to_readmit(archive.database):
            from haustra_dicom.objects.undo_rejection import (
                readmit,  # Seldom needed, and it loads pydicom.
            )

            # A failure waits, so that a full disk does not keep the policy from making room.
            self._readmission_due = time.monotonic() + _READMISSION_SECONDS
            if not readmit(archive):
                self._readmission_due = 0.0
        if retention.is_set(archive.settings) and time.monotonic() >= self._retention_due:
            self._retention_due = time.monotonic() + _RETENTION_SECONDS
            with archive.database.read() as connection:
                plan = retention.plan(connection, archive.settings)
            retention.apply(archive, audit_log.system("retention"), plan.exams)
        if time.monotonic() >= self._strays_due:
            from haustra_dicom.objects.stray_files import erase_strays_of_deleted_studies

            self._strays_due = time.monotonic() + _STRAYS_SECONDS
            erase_strays_of_deleted_studies(archive)
