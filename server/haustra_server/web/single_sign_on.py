"""Logging in through an OpenID Connect provider: the code flow, with PKCE, state and nonce."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.flask_client import OAuth
from flask import Blueprint, Flask, current_app, request, session, url_for
from flask.typing import ResponseReturnValue
from joserfc.errors import JoseError

from haustra import accounts
from haustra.accounts import Role
from haustra.audit import audit_log
from haustra.errors import UnavailableError
from haustra.settings import Settings
from haustra_server.web import sessions
from haustra_server.web.access import public
from haustra_server.web.context import address, archive

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 10
_LONGEST_NEXT = 500
"""It travels in the cookie."""

blueprint = Blueprint("single_sign_on", __name__, url_prefix="/login/sso")


def install(app: Flask, settings: Settings) -> None:
    discovery = f"{str(settings.oidc_issuer).rstrip('/')}/.well-known/openid-configuration"
    app.extensions["provider"] = OAuth(app).register(
        "provider",
        client_id=settings.oidc_client_id,
        client_secret=(secret := settings.oidc_client_secret) and secret.get_secret_value(),
        server_metadata_url=discovery,
        client_kwargs={
            "scope": " ".join(dict.fromkeys(["openid", *settings.oidc_scopes.split()])),
            "code_challenge_method": "S256",
            "default_timeout": _PATIENCE_SECONDS,
        },
    )
    app.register_blueprint(blueprint)


@blueprint.get("")
@public
def start() -> ResponseReturnValue:
    wanted = request.args.get("next", "")
    session["next"] = wanted if len(wanted) <= _LONGEST_NEXT else ""
    with _provider() as provider:
        away: ResponseReturnValue = provider.authorize_redirect(url_for(".finish", _external=True))
        return away


@blueprint.get("/callback")
@public
def finish() -> ResponseReturnValue:
    settings, database = archive().settings, archive().database
    try:
        claims = _claims(settings)
    except (AuthlibBaseError, JoseError) as error:
        log.warning("Single sign-on failed: %.80r", error.error)
        stranger = audit_log.Actor("(unknown name)", address=address())
        audit_log.record(
            database, stranger, audit_log.Action.DENIED, detail="single sign-on failed"
        )
        return sessions.login_page("Single sign-on was refused, or took too long. Try again."), 401
    subject = f"{claims['iss']} {claims['sub']}"
    name = str(claims.get("preferred_username") or claims.get("email") or claims["sub"])
    user = accounts.log_in_from_provider(
        database, subject, name, role_of(claims, settings), address()
    )
    if not user:
        return sessions.login_page("Your account has no access to Haustra. Ask an admin."), 403
    return sessions.begin(user, "single sign-on", session.get("next", ""))


def role_of(claims: Mapping[str, Any], settings: Settings) -> Role | None:
    """The highest role that the claim's value, or one of its values, stands for."""
    value = _claim(claims, settings.oidc_role_claim)
    held = value if isinstance(value, list | dict) else [value]
    meanings = {
        Role.ADMIN: settings.oidc_admin_value,
        Role.CLINICIAN: settings.oidc_clinician_value,
        Role.RESEARCHER: settings.oidc_researcher_value,
    }
    return next((role for role, wanted in meanings.items() if wanted in held), None)


def _claims(settings: Settings) -> dict[str, Any]:
    with _provider() as provider:
        # Given any options, Authlib before 1.10 checks no issuer unless they name one.
        expected = {"iss": provider.server_metadata["issuer"], "aud": settings.oidc_client_id}
        ours = {claim: {"essential": True, "value": value} for claim, value in expected.items()}
        token = provider.authorize_access_token(claims_options=ours)
        if not (claims := token.get("userinfo")):
            raise AuthlibBaseError("no_id_token")
        # With the code flow, a provider may give claims only here (OpenID Connect Core 5.4).
        missing = _claim(claims, settings.oidc_role_claim) is None
        if missing and "userinfo_endpoint" in provider.server_metadata:
            more = provider.userinfo(token=token)
            if more.get("sub") != claims["sub"]:
                raise AuthlibBaseError("userinfo_of_another_subject")
            return {**more, **claims}
        return dict(claims)


def _claim(claims: Any, path: str) -> Any:
    """By its whole name, which may be a URL, or else by steps, as in `realm_access.roles`."""
    if not isinstance(claims, Mapping):
        return None
    first, _, rest = path.partition(".")
    return claims[path] if path in claims else _claim(claims.get(first), rest)


@contextmanager
def _provider() -> Iterator[Any]:
    provider, issuer = current_app.extensions["provider"], str(archive().settings.oidc_issuer)
    try:
        # OpenID Connect Discovery 4.3.
        if str(provider.load_server_metadata().get("issuer")).rstrip("/") != issuer.rstrip("/"):
            provider.server_metadata.clear()
            raise UnavailableError("The provider's own name is not HAUSTRA_OIDC_ISSUER")
        yield provider
    except requests.RequestException as error:
        cause = type(error).__name__
        raise UnavailableError(
            f"The provider of single sign-on is not available: {cause}"
        ) from None
