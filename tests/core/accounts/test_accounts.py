"""Users, tokens, and the limits on guessing passwords."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import sqlalchemy as sa
from werkzeug.security import generate_password_hash

from harness.web import PASSWORD, TESTER, add_user, app_with, bearer, events, log_in, submit
from haustra import accounts
from haustra.accounts import Changes, Role, attempts, log_ins, users
from haustra.db.schema import login_attempts, metadata
from haustra.errors import InvalidInputError, StaleError, TooManyAttemptsError
from haustra_server.web_app import create_app


@pytest.fixture(autouse=True)
def quick_hashes(monkeypatch):
    quick = partial(generate_password_hash, method="scrypt:1024:8:1")
    monkeypatch.setattr(users, "generate_password_hash", quick)
    monkeypatch.setattr(log_ins, "_decoy_hash", lambda: quick("decoy"))


@pytest.fixture
def app(archive):
    return create_app(archive)


@pytest.fixture
def api(archive, app):
    headers = bearer(archive)
    return lambda method, path, **body: app.test_client().open(
        f"/api/v1{path}", method=method, headers=headers, json=body or None
    )


def signed_in(app, name="doctor"):
    client = app.test_client()
    assert log_in(client, name).status_code == 302
    return client


def admitted(client, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return client.get("/api/v1/status", headers=headers).status_code == 200


def token_of(client):
    page = submit(client, "/accounts/tokens", name="script", role="admin").text
    return page.split('id="secret">')[1].split("<")[0]


def test_an_admin_manages_users_and_tokens_over_the_api(archive, app, api):
    user = {"name": "Zoë O'Neill", "role": "clinician", "password": PASSWORD}
    assert "at least 12" in api("POST", "/users", **user | {"password": "short"}).json["detail"]
    assert [api("POST", "/users", **user, days=30).status_code for _ in range(2)] == [201, 400]
    [listed] = api("GET", "/users").json["items"]
    assert listed["name"] == "zoë o'neill" and listed["expires_at"] and not listed["expired"]
    client = signed_in(app, "ZOE\N{COMBINING DIAERESIS} O'NEILL")
    assert api("PATCH", "/users/Zoë O'Neill", days=None).json["expires_at"] is None
    assert admitted(client)

    made = api("POST", "/tokens", name="reports", role="researcher").json
    assert admitted(app.test_client(), made["token"])
    listed = api("GET", "/tokens").json["items"][-1]
    assert listed["id"] == made["id"] and listed["used_at"] and listed["expires_at"]
    with archive.database.read() as connection:
        stored = str([connection.execute(sa.select(t)).all() for t in metadata.sorted_tables])
    assert PASSWORD not in stored and made["token"][4:] not in stored
    assert [api("DELETE", f"/tokens/{made['id']}").status_code for _ in range(2)] == [204, 404]
    assert not admitted(app.test_client(), made["token"])
    assert [event.detail for event in events(archive, action="account", actor="t")] == [
        "added user zoë o'neill: clinician, expiry in 30 days",
        "changed user zoë o'neill: no expiry",
        f"created token {made['id']} (reports): researcher, expiry in 365 days",
        f"revoked token {made['id']} (reports)",
    ]


def test_removing_demoting_or_suspending_ends_sessions_and_tokens(archive, app, api):
    add_user(archive, "other", Role.ADMIN)
    for name, change in enumerate([{}, {"role": "clinician"}, {"days": 0}, {"password": "x" * 12}]):
        add_user(archive, str(name), Role.ADMIN)
        client = signed_in(app, str(name))
        token = token_of(client)
        assert admitted(client) and admitted(client, token)
        assert api("PATCH" if change else "DELETE", f"/users/{name}", **change).status_code < 300
        assert not admitted(client) and not admitted(client, token)
        assert (log_in(client, str(name)).status_code == 302) == ("role" in change)


def test_sessions_and_tokens_run_out_with_their_user(archive, app):
    accounts.add_user(archive.database, TESTER, "locum", Role.ADMIN, PASSWORD, days=1)
    client = signed_in(app, "locum")
    token = token_of(client)
    with archive.database.write() as connection:
        connection.execute(metadata.tables["users"].update().values(expires_at=1))
    assert not admitted(client) and not admitted(client, token)
    assert accounts.api_tokens(archive.database)[0].expired


def test_a_request_that_was_admitted_before_a_change_of_role_gets_no_token(archive):
    add_user(archive, "other", Role.ADMIN)
    add_user(archive, role=Role.ADMIN)
    admitted = accounts.log_in(archive, "doctor", PASSWORD, "")
    accounts.change_user(archive.database, TESTER, "doctor", Changes(role="clinician"))
    with pytest.raises(StaleError):
        accounts.issue_token(archive.database, admitted, accounts.TokenKind.SESSION)
    with pytest.raises(StaleError):
        accounts.create_api_token(archive.database, admitted, "kept", Role.ADMIN, None)


def test_the_last_admin_stays_even_when_two_remove_each_other(archive):
    def remove(name):
        try:
            accounts.remove_user(archive.database, TESTER, name)
        except InvalidInputError as error:
            return str(error)

    for name in "ab":
        add_user(archive, name, Role.ADMIN)
    with ThreadPoolExecutor() as pool:
        [refusal] = filter(None, pool.map(remove, "ab"))
    [last] = accounts.all_users(archive.database)
    assert "last admin" in refusal
    for changes in Changes(role="clinician"), Changes(days=0), Changes(days=90):
        with pytest.raises(InvalidInputError, match="last admin"):
            accounts.change_user(archive.database, TESTER, last.name, changes)
    assert accounts.all_users(archive.database) == [last]


def test_users_change_their_own_password(archive, app):
    add_user(archive, role=Role.RESEARCHER)
    here, elsewhere, new = signed_in(app), signed_in(app), "another long password"
    for old, again in ("wrong", new), (PASSWORD, "mistyped"):
        assert submit(here, "/password", old=old, new=new, again=again).status_code == 400
    assert "has been changed" in submit(here, "/password", old=PASSWORD, new=new, again=new).text
    assert admitted(here) and not admitted(elsewhere)
    assert [log_in(elsewhere, password=p).status_code for p in (PASSWORD, new)] == [401, 302]


def guess(archive, name, address, password="wrong"):
    try:
        return "in" if accounts.log_in(archive, name, password, address) else "wrong"
    except TooManyAttemptsError:
        return "limited"


def test_parallel_guesses_get_ten_tries_and_the_limit_passes(archive):
    add_user(archive)
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda _: guess(archive, "doctor", "192.0.2.1"), range(14)))
    assert outcomes.count("wrong") == 10
    assert guess(archive, "doctor", "192.0.2.1", PASSWORD) == "limited"
    assert guess(archive, "doctor", "192.0.2.2", PASSWORD) == "in"
    with archive.database.write() as connection:
        past = login_attempts.c.at - attempts.WINDOW_SECONDS
        connection.execute(login_attempts.update().values(at=past))
    assert guess(archive, "doctor", "192.0.2.1", PASSWORD) == "in"


def test_guessers_are_limited_by_account_and_address_but_lock_out_no_known_browser(archive):
    def browser(address):
        client = app.test_client()
        client.environ_base["HTTP_X_FORWARDED_FOR"] = address
        return client

    add_user(archive)
    add_user(archive, "nurse")

    app = app_with(archive, behind_tls_proxy=True)
    known = browser("2001:db8::1")
    assert log_in(known).status_code == 302
    spread = [guess(archive, "doctor", f"192.0.2.{n}") for n in range(31)]
    sprayed = [guess(archive, f"Secret {n}", f"2001:db8::{n}") for n in range(51)]
    assert [spread.index("limited"), sprayed.index("limited")] == [30, 50]

    refused = log_in(browser("198.51.100.1"))
    assert refused.status_code == 429 and 0 < int(refused.headers["Retry-After"]) <= 900
    assert log_in(browser("2001:db8::1"), "nurse").status_code == 429
    assert log_in(browser("198.51.100.1"), "nurse").status_code == 302
    assert log_in(known).status_code == 302
    assert log_in(known, "nurse").status_code == 429
    assert [log_in(known, password="wrong").status_code for _ in range(11)] == [401] * 10 + [429]
    failed = {event.actor for event in events(archive, action="failed-log-in")}
    assert failed == {"doctor", "(unknown name)"}
