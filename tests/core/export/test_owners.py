"""Projects belong to accounts, and not to their names."""

import pytest
import sqlalchemy as sa
from alembic import command

from harness.export_unit import API, Unit
from harness.exporting import PROJECT, embedded_only
from harness.web import TESTER, add_user, log_in
from haustra import accounts
from haustra.accounts import Role
from haustra.archive import Archive
from haustra.db import schema
from haustra.export import projects, snapshot
from haustra.settings import Settings
from haustra_migrations import configuration, upgrade

pytestmark = pytest.mark.slow


@pytest.fixture
def unit(archive):
    return Unit(archive)


def new_user(unit, name):
    add_user(unit.archive, name, Role.RESEARCHER)
    client = unit.app.test_client()
    log_in(client, name)
    return client


def exports_of(client):
    return [export["project"] for export in client.get(f"{API}/exports").json["items"]]


def test_a_new_user_gets_nothing_of_a_removed_namesake(unit, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_ON_SERVER", 1)
    first = new_user(unit, "ria")
    address = unit.client(Role.RESEARCHER, "Ria").post(f"{API}/exports").location
    assert exports_of(first) == ["~ria"]
    accounts.remove_user(unit.archive.database, TESTER, "ria")
    assert exports_of(unit.client(Role.RESEARCHER, "ria")) == []

    second = new_user(unit, "ria")
    assert exports_of(second) == [] and second.get(address).status_code == 404
    token = unit.client(Role.RESEARCHER, "ria")
    assert token.post(f"{API}/exports", json={"project": "~ria"}).status_code == 403
    assert token.post(f"{API}/exports").json["project"] == "~ria~2"
    projects.give(unit.archive.database, TESTER, "~ria", "ria")
    assert exports_of(second) == ["~ria~2", "~ria"]


@embedded_only
@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_a_token_can_be_replaced_while_it_lasts_and_not_after(unit, ending):
    unit.start()
    assert exports_of(unit.client(Role.RESEARCHER)) == [PROJECT]
    if ending == "revoked":
        accounts.revoke_api_tokens(unit.archive.database, TESTER, "t")
    else:
        with unit.archive.database.write() as connection:
            connection.execute(schema.tokens.update().values(expires_at=1))
    assert exports_of(unit.client(Role.RESEARCHER)) == []


@embedded_only
def test_a_new_user_gets_nothing_of_a_token_with_their_name(unit):
    unit.start()
    assert exports_of(new_user(unit, "t")) == []
    assert exports_of(unit.researcher) == [PROJECT]


def test_the_upgrade_keeps_owners_and_sends_researchers_exports_through_review(urls, tmp_path):
    def add(table, **values):
        """A row as 0.1.0 wrote it, with a blank for each required value that is not given."""
        for column in old.tables[table].columns:
            if not (column.nullable or column.primary_key or column.server_default):
                values.setdefault(column.name, column.type.python_type())
        return connection.execute(old.tables[table].insert(), values).inserted_primary_key[0]

    database, old = Archive(Settings(data=tmp_path, **urls())).database, sa.MetaData()
    with database.write() as connection:
        command.upgrade(configuration(connection), "0001")
        old.reflect(connection)
        add("users", name="ria", role="researcher")
        add("users", name="al", role="admin")
        for number, name in enumerate(["Ria", "Script", "script"]):
            add("tokens", name=name, role="researcher", kind="api", sha256=str(number))
        made = {}
        for owner in "ria", "script", "al", "gone":
            project = add("projects", name=owner, owner=owner)
            made[owner] = add("exports", name=owner, project_id=project, served=True, state="done")
        add("export_patients", export_id=made["ria"], digest="kept")
        add("opt_outs", identifier="417")
        nobodys = add("studies", patient_id=add("patients", identifier="UNKNOWN"))
        add("export_exams", export_id=made["script"], study_id=nobodys)
    upgrade(database)

    with database.read() as connection:
        owners = dict(connection.execute(sa.select(*schema.projects.c["name", "owner"])).all())
        assert owners == {name: accounts.account_named(connection, name) or "" for name in made}
        held = connection.scalars(sa.select(schema.tokens.c.account).order_by("id")).all()
        assert held == [owners["ria"], owners["script"], owners["script"]]
        assert len(set(owners.values())) == 4
        states = sa.select(*schema.exports.c["name", "state", "needs_review"]).order_by("id")
        assert connection.execute(states).all() == [
            ("ria", "queued", True),
            ("script", "withdrawn", True),
            ("al", "done", False),
            ("gone", "done", False),
        ]
        assert connection.scalar(sa.select(schema.export_patients.c.digest)) == "kept"
    database.engine.dispose()
