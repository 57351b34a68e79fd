"""The parts of one archive, opened once in each process."""

import shutil
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa

from haustra.db import schema
from haustra.db.engine import Database
from haustra.errors import UnavailableError
from haustra.file_store import FileStore, sync_folder
from haustra.jobs.dispatch import Waker
from haustra.settings import Settings

if TYPE_CHECKING:
    from haustra.index.feature_cache import FeatureCache
    from haustra.index.sync import Index


class Archive:
    """The parts that only searches need are loaded on first use, to keep commands quick."""

    def __init__(self, settings: Settings) -> None:
        settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.settings = settings
        self.database = Database(settings)
        self.files = FileStore(settings.data, settings.max_object_bytes)
        self.waker = Waker(settings)

    @cached_property
    def identity(self) -> sa.Row[str, str, str]:
        """The archive's `uuid`, the `secret_key` that signs its cookies, and its `epoch`."""
        columns = schema.archive.c
        with self.database.read() as connection:
            wanted = sa.select(columns.uuid, columns.secret_key, columns.epoch)
            return connection.execute(wanted).one()

    def require_folder(self) -> None:
        """Refuse a data folder that is not this database's, such as a share that is not mounted.

        The first process to ask marks its folder as the archive's.
        """
        mark = self.settings.data / f"archive-{self.identity.uuid}"
        if mark.exists():
            return
        if {*self.settings.data.glob("archive-*")} - {mark}:
            raise UnavailableError(
                f"{mark.parent} is not this archive's data folder, but another's. Check "
                "HAUSTRA_DATA and HAUSTRA_DATABASE_URL. If its database is lost, run "
                "`haustra restore --keep-files`"
            )
        with self.database.write() as connection:
            first = schema.archive.update().filter_by(has_folder=False).values(has_folder=True)
            if connection.execute(first).rowcount:
                mark.touch(0o600)
                sync_folder(mark.parent)
        if not mark.exists():
            raise UnavailableError(
                f"{mark.parent} is not this archive's data folder, which holds the file "
                f"{mark.name}. Check HAUSTRA_DATA, and that the folder is mounted"
            )

    @cached_property
    def feature_cache(self) -> "FeatureCache":
        from haustra.index.feature_cache import FeatureCache

        return FeatureCache(self.settings, self.database, self._life)

    @cached_property
    def index(self) -> "Index":
        from haustra.index.sync import Index

        self.index_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Index(self.database, self.index_folder)

    @property
    def index_folder(self) -> Path:
        return self.settings.index_root / self._life

    def drop_earlier_indexes(self) -> None:
        """Remove what this host made of the archive before it was restored."""
        for folder in self.settings.index_root.glob(f"{self.identity.uuid}*"):
            if folder != self.index_folder:
                shutil.rmtree(folder)

    @property
    def _life(self) -> str:
        """Names whatever refers to rows by id."""
        return f"{self.identity.uuid}{self.identity.epoch}"
