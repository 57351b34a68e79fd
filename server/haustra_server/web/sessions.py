"""Logging in and out. The cookie holds a token, so a session can be ended on the server."""

import re

from flask import Blueprint, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_limiter import Limiter
from flask_limiter.util import get_remote_address

from haustra import accounts
from haustra.accounts import Kind, Principal, Role
from haustra_server.web.access import allow, public
from haustra_server.web.context import archive

SESSION_SECONDS = 12 * 3600

blueprint = Blueprint("sessions", __name__)
limiter = Limiter(get_remote_address, storage_uri="memory://")


@blueprint.route("/login", methods=["GET", "POST"])
@public
@limiter.limit("10/minute", methods=["POST"], deduct_when=lambda answer: answer.status_code == 401)
def log_in() -> ResponseReturnValue:
    if request.method != "POST":
        return render_template("login.html")
    name, password = request.form.get("name", "").strip(), request.form.get("password", "")
    if user := accounts.check_password(archive().database, name, password):
        return _begin(user)
    return render_template("login.html", error="The name or the password is wrong."), 401


@blueprint.get("/login/<token>")
@public
def log_in_by_link(token: str) -> ResponseReturnValue:
    if user := accounts.spend_token(archive().database, token, Kind.LINK):
        return _begin(user)
    return render_template("login.html", error="That link has been used, or has expired."), 401


@blueprint.post("/logout")
@allow(*Role)
def log_out() -> ResponseReturnValue:
    accounts.spend_token(archive().database, session.pop("token", ""), Kind.SESSION)
    return redirect(url_for("sessions.log_in"))


def _begin(user: Principal) -> ResponseReturnValue:
    session.clear()
    session["token"] = accounts.issue_token(archive().database, user, Kind.SESSION, SESSION_SECONDS)
    wanted = request.args.get("next", "")
    return redirect(wanted if re.fullmatch(r"/(?!/)[^\\\s\x00-\x1f]*", wanted) else "/")
