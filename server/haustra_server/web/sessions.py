"""Logging in and out. The cookie holds a token, so a session can be ended on the server."""

import hashlib
import re
import secrets
from dataclasses import replace

from flask import Blueprint, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from itsdangerous import URLSafeSerializer
from werkzeug import Response

from haustra import accounts
from haustra.accounts import USER_ROLES, Principal, Role, TokenKind
from haustra.accounts.principals import folded
from haustra.audit import audit_log
from haustra.audit.audit_log import Action
from haustra.errors import TooManyAttemptsError
from haustra_server.web import auditing
from haustra_server.web.access import allow, public
from haustra_server.web.context import address, archive

_BROWSER_SECONDS = 180 * 86400
_USERS_OF_A_BROWSER = 50

blueprint = Blueprint("sessions", __name__)


@blueprint.route("/login", methods=["GET", "POST"])
@public
def log_in() -> ResponseReturnValue:
    if request.method != "POST":
        return login_page()
    name, password = request.form.get("name", ""), request.form.get("password", "")
    known = _known_users()
    tag = hashlib.sha256(folded(name).encode()).hexdigest()[:16]
    try:
        user = accounts.log_in(archive(), name, password, address(), known.get(tag))
    except TooManyAttemptsError as error:
        return login_page(f"{error}."), 429, {"Retry-After": str(error.seconds)}
    if not user:
        return login_page("The name or the password is wrong, or the account has expired."), 401
    known[tag] = known.pop(tag, "") or secrets.token_hex(8)
    return _remembering(known, begin(user, "password", request.args.get("next", "")))


@blueprint.get("/login/<token>")
@public
def log_in_by_link(token: str) -> ResponseReturnValue:
    if user := accounts.spend_token(archive().database, token, TokenKind.LINK):
        return begin(user, "link", request.args.get("next", ""))
    return login_page("That link has been used, or has expired."), 401


@blueprint.post("/logout")
@allow(*USER_ROLES)
@auditing.recorded_as(Action.LOG_OUT)
def log_out() -> ResponseReturnValue:
    accounts.spend_token(archive().database, session.get("token", ""), TokenKind.SESSION)
    session.clear()
    return redirect(url_for("sessions.log_in"))


def login_page(error: str = "") -> str:
    return render_template("login.html", error=error, sso=bool(archive().settings.oidc_issuer))


def begin(user: Principal, means: str, wanted: str) -> Response:
    """Start a session, and go on to the `wanted` page if it is one of ours."""
    audit_log.record(
        archive().database, replace(user, address=address()), Action.LOG_IN, detail=means
    )
    if former := session.get("token"):
        accounts.spend_token(archive().database, former, TokenKind.SESSION)
    session.clear()
    renew(user)
    home = url_for("export_pages.show") if user.role is Role.RESEARCHER else "/"
    return redirect(wanted if re.fullmatch(r"/(?!/)[^\\\s\x00-\x1f]+", wanted) else home)


def renew(user: Principal) -> None:
    seconds = archive().settings.session_hours * 3600
    session["token"] = accounts.issue_token(archive().database, user, TokenKind.SESSION, seconds)


def _known_users() -> dict[str, str]:
    """For each user who has logged in from this browser, the name that it is counted under."""
    signed, pairs = _signer().loads_unsafe(request.cookies.get(_cookie_name(), ""))
    return dict(pairs) if signed else {}


def _remembering(known: dict[str, str], response: Response) -> Response:
    response.set_cookie(
        _cookie_name(),
        _signer().dumps([*known.items()][-_USERS_OF_A_BROWSER:]),
        max_age=_BROWSER_SECONDS,
        path=url_for(".log_in"),
        secure=archive().settings.https,
        httponly=True,
        samesite="Strict",
    )
    return response


def _signer() -> URLSafeSerializer:
    return URLSafeSerializer(archive().identity.secret_key, salt="known browser")


def _cookie_name() -> str:
    return f"haustra-browser-{archive().identity.uuid[:8]}"
