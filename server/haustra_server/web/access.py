"""Who may make which request. A route that says nothing is for clinicians and admins."""

from collections.abc import Callable
from typing import Any, TypeVar

from flask import current_app, g, request, session
from flask_wtf.csrf import CSRFProtect
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized

from haustra import accounts
from haustra.accounts import Kind, Role
from haustra.errors import ForbiddenError
from haustra_server.web.context import archive

View = TypeVar("View", bound=Callable[..., Any])

_IDENTIFIED_DATA = (Role.CLINICIAN, Role.ADMIN)

csrf = CSRFProtect()


def allow(*roles: Role) -> Callable[[View], View]:
    def mark(view: View) -> View:
        vars(view)["roles"] = roles
        return view

    return mark


def public(view: View) -> View:
    vars(view)["public"] = True
    return view


def check_access() -> None:
    view = current_app.view_functions.get(request.endpoint or "")
    if request.endpoint == "static" or getattr(view, "public", False):
        csrf.protect()
        return

    bearer = request.authorization
    if bearer and bearer.type == "bearer":
        token, kind = bearer.token, Kind.API
    else:
        token, kind = session.get("token"), Kind.SESSION
    g.principal = accounts.check_token(archive().database, token, kind) if token else None
    if g.principal is None:
        raise Unauthorized(
            "Log in, or send a valid token", www_authenticate=WWWAuthenticate("Bearer")
        )
    if view and g.principal.role not in getattr(view, "roles", _IDENTIFIED_DATA):
        raise ForbiddenError(f"The {g.principal.role} role may not do this")
    # A browser adds the cookie to a forged request by itself, but never a bearer token.
    if kind is Kind.SESSION:
        csrf.protect()
