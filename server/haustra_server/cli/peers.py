"""`haustra peer`."""

from dataclasses import replace
from typing import Any

import click

from haustra.audit import audit_log
from haustra.pacs import peers
from haustra.pacs.peers import Peer, Right
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_server.cli.tables import print_table


def _rights(
    _context: click.Context, _option: click.Parameter, given: str | None
) -> frozenset[Right] | None:
    if given is None:
        return None
    try:
        return frozenset(Right(word.strip().lower()) for word in given.split(","))
    except ValueError:
        raise click.BadParameter(f"give one or more of {','.join(Right)}") from None


@click.group()
def peer() -> None:
    """Manage the DICOM nodes that may connect. Changes apply from the next association."""


@peer.command()
@click.argument("ae_title", metavar="AE")
@click.option("--host", help="The name or address that it calls from, and is called at.")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    help="The port that it listens on. Without one, it cannot be called.",
)
@click.option("--no-port", is_flag=True, help="Forget its port.")
@click.option("--allow", callback=_rights, help="What it may do: any of store,query,retrieve.")
@click.option("--issuer", help="The issuer of its patient IDs, where objects name none.")
@click.option("--tls/--no-tls", default=None, help="Require TLS in both directions.")
@click.pass_obj
def add(settings: Settings, /, ae_title: str, no_port: bool, **options: Any) -> None:
    """Register a peer. If it is registered already, change the settings that you give."""
    given = {name: value for name, value in options.items() if value is not None}
    if "issuer" in given:
        given["issuer"] = given["issuer"].strip()
    if no_port:
        if "port" in given:
            raise click.UsageError("Give --port or --no-port, not both")
        given["port"] = None

    database = open_archive(settings).database
    known = peers.all_peers(database).get(ae_title)
    if not known and not {"host", "allow"} <= given.keys():
        raise click.UsageError("A new peer needs --host and --allow")
    saved = replace(known or Peer(ae_title, "", None, frozenset()), **given)
    peers.save_peer(database, saved)
    detail = f"peer {ae_title} at {saved.host}: {','.join(sorted(saved.allow))}"
    if saved.issuer:
        detail += f", issuer {saved.issuer}"
    audit_log.record(database, audit_log.command_line(), audit_log.Action.CONFIGURE, detail=detail)
    if known and known.issuer != saved.issuer:
        click.echo(
            f"Its issuer was {known.issuer or 'none'}. The patients on file keep that, so what it "
            "sends from now on is filed under new patient records.",
            err=True,
        )


@peer.command("list")
@click.pass_obj
def list_peers(settings: Settings) -> None:
    """List the peers."""
    known = peers.all_peers(open_archive(settings).database).values()
    rows = [
        (p.ae_title, p.host, p.port, ",".join(sorted(p.allow)), p.issuer, "yes" if p.tls else "no")
        for p in known
    ]
    print_table(["AE title", "Host", "Port", "Allowed", "Issuer", "TLS"], rows)


@peer.command()
@click.argument("ae_title", metavar="AE")
@click.pass_obj
def echo(settings: Settings, ae_title: str) -> None:
    """Check that a peer answers a C-ECHO."""
    from haustra_server.dimse import outbound

    called = peers.find_peer(open_archive(settings).database, ae_title)
    outbound.echo(settings, called)
    how = " over TLS" if called.tls else ""
    click.echo(f"{ae_title} at {called.host}:{called.port} answers{how}")


@peer.command()
@click.argument("ae_title", metavar="AE")
@click.pass_obj
def remove(settings: Settings, ae_title: str) -> None:
    """Remove a peer."""
    database = open_archive(settings).database
    peers.remove_peer(database, ae_title)
    detail = f"removed peer {ae_title}"
    audit_log.record(database, audit_log.command_line(), audit_log.Action.CONFIGURE, detail=detail)
