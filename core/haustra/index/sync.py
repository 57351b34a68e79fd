"""Keeping this host's index up to date with the database's change log."""

import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from haustra.catalog import change_log
from haustra.db.engine import Database
from haustra.index.rows import DTYPES, read_rows
from haustra.index.table import Columns, Table, TableState
from haustra.jobs import feature_versions

_CHANGES_AT_ONCE = 500
_CHANGES_PER_COMMIT = 20_000


class Index:
    """One table for each feature version, in a folder that this host's processes share."""

    def __init__(self, database: Database, folder: Path) -> None:
        self._database = database
        self._folder = folder
        self._tables: dict[int, Table] = {}
        self._opening = threading.Lock()

    def columns(self, version_id: int) -> Columns:
        """A version's rows, with every change that was committed before this call."""
        table = self._table(version_id)
        state = table.state()
        if state is None or state.position != self._latest(version_id):
            with self._writing(version_id):
                state = self._catch_up(table, version_id)
        return table.columns(state)

    def rebuild(self, version_id: int) -> int:
        """Make a version's table again from the database, and return its count of frames."""
        table = self._table(version_id)
        with self._writing(version_id):
            table.create()
            return self._catch_up(table, version_id).rows

    def refresh(self) -> None:
        """Catch up on every version, so that no search has to, and drop those that are gone."""
        with self._database.read() as connection:
            current = {version.id for version in feature_versions.all_versions(connection)}
        for version_id in current:
            self.columns(version_id)
        for folder in self._folder.glob("version-*/"):
            if (version_id := int(folder.name.removeprefix("version-"))) not in current:
                self._tables.pop(version_id, None)
                shutil.rmtree(folder, ignore_errors=True)

    def _table(self, version_id: int) -> Table:
        with self._opening:
            if version_id not in self._tables:
                self._tables[version_id] = Table(self._folder / f"version-{version_id}", DTYPES)
            return self._tables[version_id]

    def _writing(self, version_id: int) -> FileLock:
        return FileLock(self._folder / f"version-{version_id}.lock")

    def _latest(self, version_id: int) -> int:
        with self._database.read() as connection:
            return change_log.latest(connection, version_id)

    def _catch_up(self, table: Table, version_id: int) -> TableState:
        state = committed = table.state()
        latest = self._latest(version_id)
        # A table that is ahead of the log was made from a database that has been restored since.
        if state is None or state.position > latest:
            state = table.create()
        highest = int(table.columns(state)["feature"].max(initial=0))
        while state.position < latest:
            with self._database.read() as connection:
                ids, position = change_log.after(
                    connection, version_id, state.position, _CHANGES_AT_ONCE
                )
                new = read_rows(connection, ids)
            if not ids:
                break
            if min(ids) <= highest:
                table.erase(state, np.flatnonzero(np.isin(table.columns(state)["feature"], ids)))
            highest = max(highest, *ids)
            state = replace(table.append(state, new) if new else state, position=position)
            if state.position - (committed.position if committed else 0) >= _CHANGES_PER_COMMIT:
                table.commit(committed := state)
        if state != committed:
            table.commit(state)
        return state
