"""The admins' page of users and tokens, and each user's own password."""

from collections.abc import Callable
from typing import Any

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from pydantic import ValidationError

from haustra import accounts
from haustra.accounts import USER_ROLES, Changes, Role
from haustra.audit.audit_log import ActorKind
from haustra.errors import InvalidInputError, NotFoundError, explain
from haustra_server.api.account_routes import NewToken, NewUser
from haustra_server.web import sessions
from haustra_server.web.access import allow
from haustra_server.web.auditing import unrecorded
from haustra_server.web.context import address, archive, principal

blueprint = Blueprint("account_pages", __name__)
blueprint.context_processor(lambda: {"shortest": accounts.MIN_PASSWORD_LENGTH})


@blueprint.get("/accounts")
@allow(Role.ADMIN)
@unrecorded
def show(**said: object) -> str:
    users, tokens = accounts.all_users(archive().database), accounts.api_tokens(archive().database)
    choices = {"user_roles": USER_ROLES, "token_roles": [*Role], "token_days": accounts.TOKEN_DAYS}
    return render_template("accounts.html", users=users, tokens=tokens, **choices, **said)


@blueprint.post("/accounts/users")
@allow(Role.ADMIN)
@unrecorded
def add_user() -> ResponseReturnValue:
    def add() -> None:
        given = NewUser.model_validate(_form("name", "role", "password", "days"))
        accounts.add_user(archive().database, principal(), **dict(given))

    return _attempt(add, "The user was added.")


@blueprint.post("/accounts/users/<name>")
@allow(Role.ADMIN)
@unrecorded
def change_user(name: str) -> ResponseReturnValue:
    def change() -> None:
        lasting = {"days": None} if "lasting" in request.form else {}
        changes = Changes.model_validate(lasting | _form("role", "password", "days", "revision"))
        accounts.change_user(archive().database, principal(), name, changes)

    return _attempt(change, "The user was saved.")


@blueprint.post("/accounts/users/<name>/remove")
@allow(Role.ADMIN)
@unrecorded
def remove_user(name: str) -> ResponseReturnValue:
    def remove() -> None:
        revision = request.form.get("revision", type=int)
        accounts.remove_user(archive().database, principal(), name, revision)

    return _attempt(remove, "The user was removed.")


@blueprint.post("/accounts/tokens")
@allow(Role.ADMIN)
@unrecorded
def create_token() -> ResponseReturnValue:
    def create() -> str:
        given = NewToken.model_validate({"days": None} | _form("name", "role", "days"))
        _, secret = accounts.create_api_token(archive().database, principal(), **dict(given))
        # With no redirect, since that would put the secret into the cookie.
        return show(secret=secret)

    return _attempt(create)


@blueprint.post("/accounts/tokens/<id:token_id>/revoke")
@allow(Role.ADMIN)
@unrecorded
def revoke_token(token_id: int) -> ResponseReturnValue:
    return _attempt(
        lambda: accounts.revoke_api_tokens(archive().database, principal(), token_id),
        "The token was revoked.",
    )


@blueprint.route("/password", methods=["GET", "POST"])
@allow(*USER_ROLES)
@unrecorded
def password() -> ResponseReturnValue:
    user = principal()
    local = {one.name for one in accounts.all_users(archive().database) if not one.single_sign_on}
    has_one = user.kind is ActorKind.USER and user.user_id and user.name in local
    if request.method != "POST" or not has_one:
        return render_template("password.html", has_one=has_one)
    old, new, again = (request.form.get(name, "") for name in ("old", "new", "again"))
    try:
        if new != again:
            raise InvalidInputError("The two new passwords differ")
        if not accounts.log_in(archive(), user.name, old, address(), f"session of {user.user_id}"):
            raise InvalidInputError("The present password is wrong")
        changes = Changes(password=new)
        accounts.change_user(archive().database, user, user.name, changes, keep_tokens=True)
    except InvalidInputError as error:
        return render_template("password.html", has_one=True, error=error), 400
    sessions.renew(user)
    return render_template("password.html", changed=True)


def _form(*names: str) -> dict[str, Any]:
    return {name: request.form[name] for name in names if request.form.get(name)}


def _attempt(change: Callable[[], str | None], done: str = "") -> ResponseReturnValue:
    try:
        if page := change():
            return page
    except ValidationError as error:
        return show(error=explain(error)), 400
    except (InvalidInputError, NotFoundError) as error:
        return show(error=error), 400
    flash(done, "accounts")
    return redirect(url_for(".show"), 303)
