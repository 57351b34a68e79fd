"""Who may make which request. A route that says nothing is for clinicians and admins."""

from collections.abc import Callable
from typing import Any, TypeVar

from flask import current_app, g, request, session
from flask_wtf.csrf import CSRFProtect
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized

from haustra import accounts
from haustra.accounts import Principal, Role, TokenKind
from haustra.audit import audit_log
from haustra.errors import ForbiddenError
from haustra_server.web.context import address, archive

View = TypeVar("View", bound=Callable[..., Any])

_IDENTIFIED_DATA = (Role.CLINICIAN, Role.ADMIN)
_MOST_ANONYMOUS_BYTES = 16 << 10

csrf = CSRFProtect()


def marking(**marks: object) -> Callable[[View], View]:
    def mark(view: View) -> View:
        vars(view).update(marks)
        return view

    return mark


def marked(name: str) -> Any:
    """That mark of the request's route, or None."""
    return getattr(current_app.view_functions.get(request.endpoint or ""), name, None)


def allow(*roles: Role) -> Callable[[View], View]:
    return marking(roles=roles)


def public(view: View) -> View:
    return marking(public=True)(view)


def may_open(endpoint: str) -> bool:
    return g.principal.role in getattr(
        current_app.view_functions[endpoint], "roles", _IDENTIFIED_DATA
    )


def check_access() -> None:
    if request.endpoint == "static" or marked("public"):
        request.max_content_length = _MOST_ANONYMOUS_BYTES
        csrf.protect()
        return

    bearer = request.authorization
    if bearer and bearer.type == "bearer":
        token, database = bearer.token or "", archive().database
        g.principal = accounts.check_token(database, token, TokenKind.API, address=address())
    else:
        g.principal = _in_session()
    if g.principal is None:
        raise Unauthorized(
            "Log in, or send a valid token", www_authenticate=WWWAuthenticate("Bearer")
        )
    if request.endpoint and not may_open(request.endpoint):
        wanted = f"{request.method} {request.url_rule}"
        audit_log.record(archive().database, g.principal, audit_log.Action.DENIED, detail=wanted)
        raise ForbiddenError(f"The {g.principal.role} role may not do this")
    # A browser adds the cookie to a forged request by itself, but never a bearer token.
    if g.principal.kind is audit_log.ActorKind.USER:
        csrf.protect()


def _in_session() -> Principal | None:
    if "token" not in session:
        return None
    # A page that nobody looks at still refreshes itself and loads new thumbnails.
    unattended = "X-Unattended" in request.headers
    picture = request.headers.get("Accept", "").startswith("image/")
    return accounts.check_token(
        archive().database,
        session["token"],
        TokenKind.SESSION,
        address=address(),
        idle_seconds=archive().settings.session_idle_minutes * 60,
        in_use=not (unattended or picture),
    )
