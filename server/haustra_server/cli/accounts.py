"""`haustra token` and `haustra user`."""

import time

import click

from haustra import accounts
from haustra.accounts import Kind, Principal, Role
from haustra.settings import Settings
from haustra_server.cli.opening import open_archive
from haustra_server.cli.tables import print_table

_role = click.option("--role", type=click.Choice(Role, case_sensitive=False), required=True)


@click.group()
def token() -> None:
    """Manage the API's tokens."""


@token.command()
@click.argument("name")
@_role
@click.option("--days", type=click.FloatRange(0, min_open=True), help="Expire after this long.")
@click.pass_obj
def create(settings: Settings, name: str, role: Role, days: float | None) -> None:
    """Print a new token. It cannot be shown again."""
    database = open_archive(settings).database
    click.echo(
        accounts.issue_token(database, Principal(name, role), Kind.API, days and days * 86400)
    )


@token.command("list")
@click.pass_obj
def list_tokens(settings: Settings) -> None:
    """List the tokens."""
    rows = accounts.api_tokens(open_archive(settings).database)
    listed = [(row.name, row.role, _day(row.created_at), _day(row.expires_at)) for row in rows]
    print_table(["Name", "Role", "Created", "Expires"], listed)


@token.command()
@click.argument("name")
@click.pass_obj
def revoke(settings: Settings, name: str) -> None:
    """End every token of this name."""
    accounts.revoke_api_tokens(open_archive(settings).database, name)


@click.group()
def user() -> None:
    """Manage the viewer's users."""


@user.command()
@click.argument("name")
@_role
@click.pass_obj
def add(settings: Settings, name: str, role: Role) -> None:
    """Add a user, or give one a new role and password. Asks for the password."""
    password = click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    accounts.save_user(open_archive(settings).database, name, role, password)


@user.command("list")
@click.pass_obj
def list_users(settings: Settings) -> None:
    """List the users."""
    users = accounts.all_users(open_archive(settings).database)
    print_table(["Name", "Role"], [(each.name, each.role) for each in users])


@user.command()
@click.argument("name")
@click.pass_obj
def remove(settings: Settings, name: str) -> None:
    """Remove a user, and end their sessions."""
    accounts.remove_user(open_archive(settings).database, name)


def _day(seconds: float | None) -> str:
    return "never" if seconds is None else time.strftime("%Y-%m-%d", time.localtime(seconds))
