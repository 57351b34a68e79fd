"""Users and tokens, for admins."""

from flask import Response
from pydantic import BaseModel, Field, RootModel

from haustra import accounts
from haustra.accounts import Days, Role
from haustra_server.api.common import Page, Paging, Revision, Strict, api_blueprint, as_json
from haustra_server.web.access import allow
from haustra_server.web.auditing import unrecorded
from haustra_server.web.context import archive, principal

blueprint = api_blueprint("accounts")


class Users(Page[accounts.User]):
    pass


class OneUser(RootModel[accounts.User]):
    pass


class Tokens(Page[accounts.ApiToken]):
    pass


class UserPath(BaseModel):
    name: str


class TokenPath(BaseModel):
    token_id: int


class NewUser(Strict):
    name: str
    role: Role
    password: str = Field(description=f"At least {accounts.MIN_PASSWORD_LENGTH} characters.")
    days: Days | None = None


class UserChanges(accounts.Changes):
    """Only what is given changes. Null `days` removes the expiry, and 0 suspends the user."""


class NewToken(Strict):
    name: str
    role: Role
    days: Days | None = Field(accounts.TOKEN_DAYS, description="Null for no expiry.")


class Secret(BaseModel):
    id: int
    token: str = Field(description="It cannot be fetched again.")


@blueprint.get("/users", responses={200: Users})
@allow(Role.ADMIN)
@unrecorded
def users(query: Paging) -> Response:
    """List the users"""
    listed = accounts.all_users(archive().database)
    return as_json(Users.of(query, lambda limit, offset: listed[offset:][:limit]))


@blueprint.post("/users", responses={201: OneUser})
@allow(Role.ADMIN)
@unrecorded
def add_user(body: NewUser) -> tuple[Response, int]:
    """Add a user"""
    user = accounts.add_user(archive().database, principal(), **dict(body))
    return as_json(OneUser(user)), 201


@blueprint.patch("/users/<name>", responses={200: OneUser})
@allow(Role.ADMIN)
@unrecorded
def change_user(path: UserPath, body: UserChanges) -> Response:
    """Change a user's role, password or expiry

    A new role or password ends their sessions, and the tokens that they made.
    """
    return as_json(OneUser(accounts.change_user(archive().database, principal(), path.name, body)))


@blueprint.delete("/users/<name>", responses={204: None})
@allow(Role.ADMIN)
@unrecorded
def remove_user(path: UserPath, query: Revision) -> Response:
    """Remove a user, with their sessions and tokens"""
    accounts.remove_user(archive().database, principal(), path.name, query.revision)
    return Response(status=204)


@blueprint.get("/tokens", responses={200: Tokens})
@allow(Role.ADMIN)
@unrecorded
def tokens(query: Paging) -> Response:
    """List the API's tokens, without their secrets"""
    listed = accounts.api_tokens(archive().database)
    return as_json(Tokens.of(query, lambda limit, offset: listed[offset:][:limit]))


@blueprint.post("/tokens", responses={201: Secret})
@allow(Role.ADMIN)
@unrecorded
def create_token(body: NewToken) -> tuple[Response, int]:
    """Create a token"""
    id_, token = accounts.create_api_token(archive().database, principal(), **dict(body))
    return as_json(Secret(id=id_, token=token)), 201


@blueprint.delete("/tokens/<int:token_id>", responses={204: None})
@allow(Role.ADMIN)
@unrecorded
def revoke_token(path: TokenPath) -> Response:
    """Revoke a token"""
    accounts.revoke_api_tokens(archive().database, principal(), path.token_id)
    return Response(status=204)
