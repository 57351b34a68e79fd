"""Accounts, as what a project belongs to.

A name can pass to another person, so an account is a key that is never given out twice. Each user
is a new account. A new token joins the account that goes by its name at that moment, if there is
one, so that a user can have a token and a token can be replaced before it ends.
"""

import secrets

import sqlalchemy as sa

from haustra.accounts.principals import Role, folded, unexpired
from haustra.db.schema import tokens, users


def account_of_user(user_id: int) -> str:
    return f"user {user_id}"


def account_for_token(connection: sa.Connection, name: str) -> str:
    return account_named(connection, name) or f"token {secrets.token_hex(16)}"


def account_named(connection: sa.Connection, name: str) -> str | None:
    """That of the user with this name, or else of such a token. Expired ones do not count."""
    user = sa.select(users.c.id).filter_by(name=folded(name)).where(unexpired(users))
    if user_id := connection.scalar(user):
        return account_of_user(user_id)
    current = sa.select(*tokens.c["name", "account"]).outerjoin(users)
    current = current.where(unexpired(tokens), unexpired(users)).order_by(tokens.c.id)
    rows = connection.execute(current).all()
    return next((str(row.account) for row in rows if folded(row.name) == folded(name)), None)


def researchers_accounts(connection: sa.Connection) -> set[str]:
    """Those with a user or a token in that role. An expired one counts, as it may be renewed."""
    of_tokens = connection.scalars(sa.select(tokens.c.account).filter_by(role=Role.RESEARCHER))
    user_ids = connection.scalars(sa.select(users.c.id).filter_by(role=Role.RESEARCHER))
    return {*of_tokens, *map(account_of_user, user_ids)}


def account_names(connection: sa.Connection) -> dict[str, str]:
    """By account, for those that still have a user or a token."""
    names = dict(connection.execute(sa.select(*tokens.c["account", "name"])).all())
    for user in connection.execute(sa.select(*users.c["id", "name"])):
        names[account_of_user(user.id)] = user.name
    return names
