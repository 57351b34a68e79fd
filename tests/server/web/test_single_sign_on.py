"""Single sign-on, against a provider that runs on loopback."""

from urllib.parse import parse_qsl, urlsplit

import pytest
import requests
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from flask import request
from joserfc import jwt
from oidc_provider_mock import run_server_in_thread
from pydantic import SecretStr, ValidationError

from harness.processes import free_port
from harness.web import TESTER, add_user, app_with, events, log_in
from haustra import accounts
from haustra.accounts import Changes, Role, TokenKind, log_ins
from haustra.errors import InvalidInputError
from haustra.settings import Settings
from haustra_server.web.single_sign_on import role_of

CLIENT = {"oidc_client_id": "haustra", "oidc_client_secret": SecretStr("secret")}


@pytest.fixture(scope="module")
def urls():
    return dict


@pytest.fixture(scope="module")
def provider():
    with run_server_in_thread(require_nonce=True) as server:
        server.url, server.forms = f"http://localhost:{server.server_port}", []
        server.app.before_request(lambda: server.forms.append(request.form.to_dict()))
        yield server


@pytest.fixture
def app(archive, provider):
    return app_with(archive, oidc_issuer=provider.url, **CLIENT)


def visit_provider(client, provider, start="/login/sso", sub="1234", edit=str, **claims):
    """Log in there, and return the address that it sends the browser back to."""
    assert requests.put(f"{provider.url}/users/{sub}", json=claims).ok
    away = edit(client.get(start).location)
    return requests.post(away, {"sub": sub}, allow_redirects=False).headers["Location"]


def sign_on(app, provider, **options):
    client = app.test_client()
    return client, client.get(visit_provider(client, provider, **options))


@pytest.mark.slow
def test_the_code_flow_uses_pkce_and_gives_the_role_of_the_claim(archive, app, provider):
    client, asked = app.test_client(), {}
    assert "/login/sso?next=/exams/3" in client.get("/login?next=/exams/3").text
    back = visit_provider(
        client,
        provider,
        "/login/sso?next=/exams/3",
        edit=lambda away: asked.update(parse_qsl(urlsplit(away).query)) or away,
        preferred_username="Ada",
        roles=["staff", "haustra-clinician"],
    )
    assert app.test_client().get(back).status_code == 401, "another browser lacks the state"
    assert client.get(back).location == "/exams/3"
    verifier = [form["code_verifier"] for form in provider.forms if "code" in form][-1]
    assert asked["code_challenge"] == create_s256_code_challenge(verifier)
    assert [client.get(path).status_code for path in ("/", "/audit", back)] == [200, 403, 401]
    [event] = events(archive, action="log-in")
    assert (event.actor, event.role, event.detail) == ("ada", "clinician", "single sign-on")


@pytest.mark.slow
def test_a_wrong_nonce_a_refusal_or_a_foreign_next_leads_nowhere(app, provider):
    admin = {"roles": ["haustra-admin"]}
    _, answer = sign_on(app, provider, edit=lambda to: to.replace("nonce=", "nonce=x"), **admin)
    assert answer.status_code == 401
    assert app.test_client().get("/login/sso/callback?error=access_denied").status_code == 401
    assert sign_on(app, provider, start="/login/sso?next=//example.org", **admin)[1].location == "/"


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["iss", "aud", "exp", "sub"])
def test_what_is_meant_for_another_place_time_or_person_is_refused(
    app, provider, monkeypatch, fault
):
    def encode(header, claims, *arguments, **options):
        wrong = {"iss": "https://other.invalid", "aud": "other", "exp": 1, "sub": "other"}
        # Without a role in the ID token, the provider's userinfo is asked.
        claims = {name: claims[name] for name in claims if name != "roles"}
        return genuine(
            header, claims | ({fault: wrong[fault]} if spoilt else {}), *arguments, **options
        )

    genuine = jwt.encode
    monkeypatch.setattr(jwt, "encode", encode)
    for spoilt in False, True:
        _, answer = sign_on(app, provider, roles=["haustra-admin"])
        assert answer.status_code == (401 if spoilt else 302)


@pytest.mark.slow
def test_no_role_is_no_access_and_ends_former_sessions(archive, app, provider):
    assert sign_on(app, provider, roles=["admin"])[1].status_code == 403
    assert accounts.all_users(archive.database) == []
    for later in ["haustra-researcher"], []:
        client, _ = sign_on(app, provider, roles=["haustra-admin"])
        assert client.get("/audit").status_code == 200
        sign_on(app, provider, roles=later)
        assert client.get("/api/v1/status").status_code == 401
    accounts.change_user(archive.database, TESTER, "1234", Changes(days=0))
    assert sign_on(app, provider, roles=["haustra-admin"])[1].status_code == 403


def test_tokens_work_only_while_the_provider_has_lately_vouched_for_their_maker(
    archive, monkeypatch
):
    def logs_in(days_ago):
        monkeypatch.setattr(log_ins, "VOUCHED_DAYS", 7 - days_ago)
        return accounts.log_in_from_provider(archive.database, "ada", "ada", Role.ADMIN, "")

    def works():
        [listed] = accounts.api_tokens(archive.database)
        holder = accounts.check_token(archive.database, token, TokenKind.API)
        assert listed.expired == (holder is None)
        return holder is not None

    _, token = accounts.create_api_token(archive.database, logs_in(6), "job", Role.ADMIN, None)
    [user] = accounts.all_users(archive.database)
    assert works()
    logs_in(days_ago=8)
    assert not works()
    logs_in(days_ago=0)
    assert works() and accounts.all_users(archive.database) == [user]


@pytest.mark.slow
def test_a_name_at_the_provider_takes_over_no_account(archive, app, provider):
    add_user(archive, "chief", Role.ADMIN)
    client, _ = sign_on(app, provider, preferred_username="Chief", roles=["haustra-clinician"])
    local, other = accounts.all_users(archive.database)
    assert (local.name, local.role, local.single_sign_on) == ("chief", "admin", False)
    assert other.name.startswith("chief+") and client.get("/accounts").status_code == 403
    assert log_in(app.test_client(), other.name, "").status_code == 401
    with pytest.raises(InvalidInputError, match="single sign-on"):
        accounts.change_user(archive.database, TESTER, other.name, Changes(password="x" * 12))


def test_a_name_at_the_provider_takes_over_no_tokens_name(archive):
    accounts.create_api_token(archive.database, TESTER, "Script", Role.RESEARCHER, None)
    user = accounts.log_in_from_provider(archive.database, "script", "script", Role.RESEARCHER, "")
    assert user.name.startswith("script+")


def test_a_provider_that_is_down_leaves_passwords_working(archive):
    client = app_with(
        archive, oidc_issuer=f"http://127.0.0.1:{free_port()}", **CLIENT
    ).test_client()
    assert [client.get(path).status_code for path in ("/login/sso", "/login")] == [503, 200]


@pytest.mark.parametrize(
    ("claim", "claims", "role"),
    [
        ("roles", {"roles": "haustra-researcher"}, "researcher"),
        ("roles", {"roles": "not-haustra-admin"}, None),
        ("roles", {"roles": ["haustra-researcher", {}, "haustra-admin"]}, "admin"),
        ("realm_access.roles", {"realm_access": {"roles": ["haustra-admin"]}}, "admin"),
        ("realm_access.roles", {"realm_access": "haustra-admin"}, None),
        ("https://example.org/r", {"https://example.org/r": ["haustra-clinician"]}, "clinician"),
    ],
)
def test_roles_are_found_where_providers_put_them(claim, claims, role):
    assert role_of(claims, Settings(oidc_role_claim=claim)) == role


@pytest.mark.parametrize("issuer", ["http://example.org", "http://localhost.example.org"])
def test_a_provider_beyond_loopback_needs_https(issuer):
    with pytest.raises(ValidationError, match="oidc_issuer"):
        Settings(oidc_issuer=issuer, **CLIENT)
