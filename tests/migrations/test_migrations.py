from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
import sqlalchemy as sa
from alembic import command

from haustra.errors import UnavailableError
from haustra.settings import Settings
from haustra_migrations import configuration, upgrade
from haustra_server.bootstrap import open_archive


def test_the_migrations_give_the_schema(archive):
    with archive.database.write() as connection:
        command.check(configuration(connection))
        assert connection.scalar(sa.text("SELECT count(*) FROM archive")) == 1


def uuid_of(settings):
    return open_archive(settings).identity.uuid


@pytest.mark.slow
def test_processes_may_start_together_on_an_empty_archive(urls, tmp_path):
    settings = Settings(data=tmp_path, **urls())
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        assert len(set(pool.map(uuid_of, [settings] * 3))) == 1


def test_a_newer_database_is_left_alone(archive):
    with archive.database.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(UnavailableError, match="newer"):
        upgrade(archive.database)
