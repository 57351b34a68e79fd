"""Alembic migrations of the database. Every command brings its database up to date first."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from haustra.db.engine import Database, Lock, require_utf8
from haustra.errors import UnavailableError


def upgrade(database: Database) -> None:
    """Migrate in one transaction, under a lock, so that processes may start together."""
    with database.read() as connection:
        scripts = ScriptDirectory.from_config(configuration(connection))
        current = MigrationContext.configure(connection).get_current_revision()
        if not current:
            require_utf8(connection)
    if current == scripts.get_current_head():
        return
    if current and current not in {script.revision for script in scripts.walk_revisions()}:
        raise UnavailableError("The database was made by a newer Haustra; upgrade this one")
    with database.write(Lock.SCHEMA) as connection:
        command.upgrade(configuration(connection), "head")


def configuration(connection: sa.Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config
