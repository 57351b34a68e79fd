"""The web server is closed by default."""

import logging
import re

import pytest
import sqlalchemy as sa
from flask import Response, after_this_request

from harness.web import (
    TESTER,
    add_user,
    app_with,
    bearer,
    csrf_token,
    events,
    log_in,
    routes,
    submit,
)
from haustra import accounts
from haustra.accounts import Role, TokenKind
from haustra.db.schema import tokens
from haustra.errors import InvalidInputError
from haustra_server.web_app import create_app

OPEN = {"health", "static", "sessions.log_in", "sessions.log_in_by_link"}


@pytest.fixture(scope="module")
def urls():
    return dict


@pytest.fixture
def client(archive):
    return create_app(archive).test_client()


def age(archive, column, seconds):
    """Move a time of every token into the past."""
    with archive.database.write() as connection:
        connection.execute(tokens.update().values({column: tokens.c[column] - seconds}))


def test_every_route_needs_a_user_or_a_token(client):
    for rule, method, path in routes(client.application):
        answer = client.open(path, method=method)
        if rule.endpoint not in OPEN:
            assert answer.status_code == 401 or answer.location.startswith("/login"), path
    assert client.get("/healthz").status_code == 200


def test_a_monitor_reaches_only_the_counts_and_the_metrics(archive, client):
    headers = bearer(archive, Role.MONITOR)
    reached = {
        (method, path, status)
        for rule, method, path in routes(client.application)
        if rule.endpoint not in OPEN
        and (status := client.open(path, method=method, headers=headers).status_code) != 403
    }
    assert reached == {("GET", "/api/v1/status", 200), ("GET", "/metrics", 200)}
    assert {event.action for event in events(archive, actor="t")} == {"denied"}
    with pytest.raises(InvalidInputError, match="Only a token"):
        add_user(archive, role=Role.MONITOR)


def test_programs_are_refused_in_the_one_error_form(client):
    for path in "/api/v1/studies", "/api/v2", "/dicom-web/studies", "/metrics":
        answer = client.get(path)
        assert answer.json["status"] == 401 and answer.headers["WWW-Authenticate"] == "Bearer"


def test_accounts_and_the_trail_are_for_admins(archive, client):
    headers = bearer(archive, Role.CLINICIAN)
    pattern = re.compile(r"(/api/v1)?/(accounts|users|tokens|audit)")
    guarded = [route for route in routes(client.application) if pattern.match(route[2])]
    statuses = {client.open(path, method=m, headers=headers).status_code for _, m, path in guarded}
    assert statuses == {403} and len(guarded) > 12


def test_a_token_is_good_only_for_its_purpose_and_time(archive, client):
    def status(headers):
        return client.get("/api/v1/status", headers=headers).status_code

    assert status(valid := bearer(archive)) == 200
    assert status(bearer(archive, kind=TokenKind.LINK)) == 401
    assert status(bearer(archive, seconds=-1)) == 401
    assert status({"Authorization": "Bearer"}) == 401
    accounts.revoke_api_tokens(archive.database, TESTER, "t")
    assert status(valid) == 401


def test_a_session_needs_the_csrf_token_and_its_cookie_dies_with_it(archive, client):
    add_user(archive)
    assert client.post("/login", data={"name": "doctor", "password": "x"}).status_code == 400
    assert log_in(client, " Doctor ").location == "/"
    assert "CSRF" in client.post("/api/v1/instances/1/retry").json["detail"]
    headers = {"X-CSRFToken": csrf_token(client)}
    assert client.post("/api/v1/instances/1/retry", headers=headers).status_code == 404

    name = client.application.config["SESSION_COOKIE_NAME"]
    cookie = client.get_cookie(name)
    assert cookie.http_only and cookie.same_site == "Lax" and cookie.expires is None
    submit(client, "/logout")
    client.set_cookie(name, cookie.value)
    assert client.get("/api/v1/studies").status_code == 401


def link(archive):
    return "/login/" + bearer(archive, kind=TokenKind.LINK)["Authorization"].split()[1]


def test_a_session_ends_when_idle_and_in_any_case(archive, client):
    def after(minutes, **headers):
        age(archive, "used_at", minutes * 60)
        return client.get("/api/v1/status", headers=headers).status_code

    client.get(link(archive))
    assert [after(20) for _ in range(4)] == [200] * 4
    assert after(11, **{"X-Unattended": "1"}) == after(11, Accept="image/avif,*/*") == 200
    assert after(11) == 401

    client.get(link(archive))
    age(archive, "expires_at", 11 * 3600)
    assert after(0) == 200
    age(archive, "expires_at", 3600)
    assert after(0) == 401


def test_a_link_logs_in_once_and_is_never_stored_or_logged(archive, client, caplog):
    caplog.set_level(logging.INFO, "haustra_server")
    address = link(archive)
    with archive.database.read() as connection:
        assert address[-30:] not in str(connection.execute(sa.select(tokens)).all())
    assert [client.get(address).status_code for _ in range(2)] == [302, 401]
    client.get("/api/v1/instances/Quixley?sha256=Quixley")
    assert "GET /login/<token> 302" in caplog.text
    assert re.search(r"GET /api/v1/instances/<uid> 404, \d+ ms, t at 127.0.0.1", caplog.text)
    assert address[-30:] not in caplog.text and "Quixley" not in caplog.text


def test_logging_in_leads_only_to_our_own_pages(archive, client):
    elsewhere = "//example.org", "/%5Cexample.org", "http://example.org", "/%09/example.org"
    for wanted, expected in [("/exams/1", "/exams/1"), *((each, "/") for each in elsewhere)]:
        assert client.get(f"{link(archive)}?next={wanted}").location == expected


def test_only_over_tls_are_cookies_secure_and_https_demanded(archive, client):
    assert "Strict-Transport-Security" not in client.get("/login").headers
    headers = app_with(archive, behind_tls_proxy=True).test_client().get("/login").headers
    assert re.fullmatch(r"__Host-.*; Secure; HttpOnly; Path=/; SameSite=Lax", headers["Set-Cookie"])
    assert headers["Strict-Transport-Security"] == "max-age=31536000"


def test_a_stream_that_fails_breaks_off_and_logs_no_words_of_the_error(archive, client, caplog):
    pieces = map(bytes, map(int, ["1", "Quixley"]))
    client.application.add_url_rule("/stream", "stream", lambda: Response(pieces))
    with pytest.raises(ConnectionAbortedError):
        client.get("/stream", headers=bearer(archive), buffered=True)
    assert "ValueError" in caplog.text and "Quixley" not in caplog.text


def test_an_error_after_the_route_is_logged_without_its_words_or_address(archive, client, caplog):
    def route(name):
        after_this_request(lambda response: int(name) if response.status_code == 200 else response)
        return {}

    client.application.add_url_rule("/api/<name>", "route", route)
    assert client.get("/api/Quixley", headers=bearer(archive)).json["status"] == 500
    assert "ValueError" in caplog.text and "Quixley" not in caplog.text
