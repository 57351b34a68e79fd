import os
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

from harness.deployment import Deployment
from harness.services import PostgreSQL, Redis
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SLOW_FIXTURES = {"deployment", "postgresql", "redis_server", "server", "test_data"}


def pytest_itemcollected(item):
    if SLOW_FIXTURES.intersection(item.fixturenames):
        item.add_marker(pytest.mark.slow)


def pytest_collection_modifyitems(items):
    """The whole-system tests take longest. Started last, one would leave the other core idle."""
    items.sort(key=lambda item: item.path.parent.name != "system")


@pytest.fixture(scope="session")
def test_data() -> Path:
    """The folder of real frames and DICOM files, which is not part of the project."""
    if not (folder := os.environ.get("HAUSTRA_TEST_DATA")):
        pytest.skip("HAUSTRA_TEST_DATA does not name the folder of evaluation data")
    return Path(folder)


@pytest.fixture(scope="session")
def postgresql():
    with closing(PostgreSQL()) as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    with closing(Redis()) as server:
        yield server


@pytest.fixture(
    scope="module", params=["embedded", pytest.param("cluster", marks=pytest.mark.slow)]
)
def urls(request):
    """Gives the settings of a new, empty archive. Its users run in both ways of running."""
    if request.param == "embedded":
        return dict
    database, broker = map(request.getfixturevalue, ["postgresql", "redis_server"])
    return lambda: {"database_url": database.new_database(), "redis_url": broker.url}


@pytest.fixture
def archive(urls, tmp_path):
    """An empty archive in this process, with no server."""
    opened = open_archive(Settings(data=tmp_path / "data", index_dir=tmp_path / "index", **urls()))
    yield opened
    opened.database.engine.dispose()


@pytest.fixture
def embedded(tmp_path):
    """The same, for what does not depend on the database."""
    opened = open_archive(Settings(data=tmp_path / "data"))
    yield opened
    opened.database.engine.dispose()


@pytest.fixture
def deployment(urls, tmp_path):
    """An empty deployment, not started."""
    with Deployment(tmp_path, **urls()) as made:
        yield made


@pytest.fixture(scope="module")
def server(urls, tmp_path_factory):
    """A running deployment with a worker, shared by a module's tests. PACS is a registered peer."""
    with Deployment(tmp_path_factory.mktemp("server"), **urls()) as made:
        made.add_peer()
        yield made.start()
