"""The web server is closed by default."""

import re

import pytest
import sqlalchemy as sa

from haustra import accounts
from haustra.accounts import Kind, Principal, Role
from haustra.archive import Archive
from haustra.errors import InvalidInputError
from haustra.schema import tokens, users
from haustra_server.web.app import create_app
from haustra_server.web.sessions import limiter

PASSWORD = "a long enough password"
OPEN = {"health", "static", "sessions.log_in", "sessions.log_in_by_link"}
FOR_RESEARCHERS = {"archive.status", "openapi", "sessions.log_out"}


@pytest.fixture
def client(archive):
    accounts.save_user(archive.database, "Doctor", Role.CLINICIAN, PASSWORD)
    app = create_app(archive)
    limiter.reset()
    return app.test_client()


def bearer(archive, role, kind=Kind.API, seconds=None):
    token = accounts.issue_token(archive.database, Principal("t", role), kind, seconds)
    return {"Authorization": f"Bearer {token}"}


def csrf_token(client, page):
    return re.search(r'name="csrf_token" value="([^"]+)"', client.get(page).text)[1]


def log_in(client, password=PASSWORD, path="/login"):
    form = {"name": "doctor", "password": password, "csrf_token": csrf_token(client, "/login")}
    return client.post(path, data=form)


def every_route(client):
    for rule in client.application.url_map.iter_rules():
        for method in rule.methods - {"HEAD", "OPTIONS"}:
            yield rule.endpoint, method, re.sub(r"<[^>]+>", "1", rule.rule)


def test_every_route_needs_a_user_or_a_token(client):
    for endpoint, method, path in every_route(client):
        answer = client.open(path, method=method)
        if endpoint not in OPEN:
            assert answer.status_code == 401 or answer.location.startswith("/login"), path
    assert client.get("/healthz").status_code == 200


def test_a_researcher_reaches_no_identified_data(archive, client):
    headers = bearer(archive, Role.RESEARCHER)
    for endpoint, method, path in every_route(client):
        refused = client.open(path, method=method, headers=headers).status_code == 403
        assert refused == (endpoint not in OPEN | FOR_RESEARCHERS), path


def test_a_token_is_good_only_for_its_purpose_and_time(archive, client):
    def status(headers):
        return client.get("/api/v1/status", headers=headers).status_code

    assert status(valid := bearer(archive, Role.ADMIN)) == 200
    assert status(bearer(archive, Role.ADMIN, Kind.LINK)) == 401
    assert status(bearer(archive, Role.ADMIN, seconds=-1)) == 401
    assert status({"Authorization": "Bearer"}) == 401
    accounts.revoke_api_tokens(archive.database, "t")
    assert status(valid) == 401


def test_secrets_are_stored_hashed(archive, client):
    token = bearer(archive, Role.ADMIN)["Authorization"].split()[1]
    with archive.database.read() as connection:
        stored = str([connection.execute(sa.select(table)).all() for table in (users, tokens)])
    assert PASSWORD not in stored and token[4:] not in stored
    with pytest.raises(InvalidInputError, match="at least 12"):
        accounts.save_user(archive.database, "x", Role.ADMIN, "short")


def test_a_session_needs_the_csrf_token_to_change_anything(client):
    assert client.post("/login", data={"name": "doctor", "password": PASSWORD}).status_code == 400
    assert log_in(client).location == "/"
    assert client.get("/api/v1/studies").status_code == 200
    assert "CSRF" in client.post("/api/v1/instances/1/retry").json["detail"]
    headers = {"X-CSRFToken": csrf_token(client, "/")}
    assert client.post("/api/v1/instances/1/retry", headers=headers).status_code == 404


def test_a_stolen_cookie_dies_with_its_session_or_user(archive, client):
    name = client.application.config["SESSION_COOKIE_NAME"]
    log_in(client)
    cookie = client.get_cookie(name).value
    client.post("/logout", data={"csrf_token": csrf_token(client, "/")})
    client.set_cookie(name, cookie)
    assert client.get("/api/v1/studies").status_code == 401
    log_in(client)
    accounts.remove_user(archive.database, "doctor")
    assert client.get("/api/v1/studies").status_code == 401


def test_a_link_logs_in_once(archive, client):
    link = "/login/" + bearer(archive, Role.ADMIN, Kind.LINK)["Authorization"].split()[1]
    assert [client.get(link).status_code for _ in range(2)] == [302, 401]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [("/exams/1", "/exams/1"), ("//example.org", "/"), ("/%5Cexample.org", "/"), ("http://x", "/")],
)
def test_logging_in_leads_only_to_our_own_pages(client, wanted, expected):
    assert log_in(client, path=f"/login?next={wanted}").location == expected


def test_guessing_passwords_is_slowed(client):
    assert [log_in(client, "wrong").status_code for _ in range(11)] == [401] * 10 + [429]


def test_behind_a_proxy_one_guesser_locks_out_no_one_else(archive, client):
    settings = archive.settings.model_copy(update={"behind_tls_proxy": True})
    proxied = create_app(Archive(settings)).test_client()
    proxied.environ_base["HTTP_X_FORWARDED_FOR"] = "192.0.2.7"
    assert [log_in(proxied, "wrong").status_code for _ in range(11)][-1] == 429
    proxied.environ_base["HTTP_X_FORWARDED_FOR"] = "192.0.2.8"
    assert "; Secure" in log_in(proxied).headers["Set-Cookie"]
