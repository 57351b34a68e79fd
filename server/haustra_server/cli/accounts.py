"""`haustra token` and `haustra user`."""

from datetime import datetime

import click

from haustra import accounts
from haustra.accounts import USER_ROLES, Changes, Role
from haustra.accounts.principals import MOST_DAYS
from haustra.audit.audit_log import command_line
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_server.cli.tables import print_table

_USER_ROLE = click.Choice(USER_ROLES, case_sensitive=False)
_days = click.option(
    "--days", type=click.FloatRange(0, MOST_DAYS), help="Expire after this many days."
)
_no_expiry = click.option("--no-expiry", is_flag=True, help="Never expire.")


@click.group()
def token() -> None:
    """Manage the API's tokens."""


@token.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(Role, case_sensitive=False),
    required=True,
    help="What the token may do.",
)
@_days
@_no_expiry
@click.pass_obj
def create(settings: Settings, name: str, role: Role, days: float | None, no_expiry: bool) -> None:
    """Print a new token, good for a year by default. It cannot be shown again."""
    days = _expiry(days, no_expiry).get("days", accounts.TOKEN_DAYS)
    database = open_archive(settings).database
    click.echo(accounts.create_api_token(database, command_line(), name, role, days)[1])


@token.command("list")
@click.pass_obj
def list_tokens(settings: Settings) -> None:
    """List the tokens."""
    rows = [
        (one.id, one.name, one.role, one.owner, _day(one.created_at), _day(one.used_at), _end(one))
        for one in accounts.api_tokens(open_archive(settings).database)
    ]
    print_table(["Id", "Name", "Role", "Made by", "Created", "Last used", "Expires"], rows)


@token.command()
@click.argument("name", required=False)
@click.option("--id", "id_", type=click.IntRange(1, 1 << 62), help="Revoke only this token.")
@click.pass_obj
def revoke(settings: Settings, name: str | None, id_: int | None) -> None:
    """Revoke every token of this name."""
    if not (which := name or id_) or (name and id_):
        raise click.UsageError("Give a name or --id")
    accounts.revoke_api_tokens(open_archive(settings).database, command_line(), which)


@click.group()
def user() -> None:
    """Manage the viewer's users."""


@user.command()
@click.argument("name")
@click.option("--role", type=_USER_ROLE, required=True, help="What the user may do.")
@_days
@click.pass_obj
def add(settings: Settings, name: str, role: Role, days: float | None) -> None:
    """Add a user. Asks for the password."""
    database = open_archive(settings).database
    accounts.add_user(database, command_line(), name, role, _ask_password(), days)


@user.command()
@click.argument("name")
@click.option("--role", type=_USER_ROLE, help="The new role.")
@click.option("--password", is_flag=True, help="Ask for a new password.")
@click.option(
    "--days",
    type=click.FloatRange(0, MOST_DAYS),
    help="Expire after this many days. 0 suspends the user.",
)
@_no_expiry
@click.pass_obj
def change(
    settings: Settings,
    name: str,
    role: Role | None,
    password: bool,
    days: float | None,
    no_expiry: bool,
) -> None:
    """Change a user. A new role or password ends their sessions and tokens."""
    if not ((expiry := _expiry(days, no_expiry)) or role or password):
        raise click.UsageError("Give --role, --password, --days or --no-expiry")
    changes = Changes(role=role, password=_ask_password() if password else None, **expiry)
    accounts.change_user(open_archive(settings).database, command_line(), name, changes)


@user.command("list")
@click.pass_obj
def list_users(settings: Settings) -> None:
    """List the users."""
    rows = [
        (one.name, one.role, "single sign-on" if one.single_sign_on else "password", _end(one))
        for one in accounts.all_users(open_archive(settings).database)
    ]
    print_table(["Name", "Role", "Logs in by", "Expires"], rows)


@user.command()
@click.argument("name")
@click.pass_obj
def remove(settings: Settings, name: str) -> None:
    """Remove a user, and end their sessions and tokens."""
    accounts.remove_user(open_archive(settings).database, command_line(), name)


def _expiry(days: float | None, no_expiry: bool) -> dict[str, float | None]:
    if no_expiry and days is not None:
        raise click.UsageError("Give --days or --no-expiry, not both")
    return {"days": days} if no_expiry or days is not None else {}


def _ask_password() -> str:
    return str(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))


def _day(at: datetime | None) -> str:
    return f"{at.astimezone():%Y-%m-%d}" if at else "never"


def _end(account: accounts.User | accounts.ApiToken) -> str:
    return "expired" if account.expired else _day(account.expires_at)
