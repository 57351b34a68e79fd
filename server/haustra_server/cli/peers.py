"""`haustra peer`."""

import click

from haustra import audit, peers
from haustra.peers import Peer, Right
from haustra.settings import Settings
from haustra_server.cli.opening import open_archive
from haustra_server.cli.tables import print_table


def _rights(_context: click.Context, _option: click.Parameter, given: str) -> frozenset[Right]:
    try:
        return frozenset(Right(word.strip().lower()) for word in given.split(","))
    except ValueError:
        raise click.BadParameter(f"give one or more of {','.join(Right)}") from None


@click.group()
def peer() -> None:
    """Manage the DICOM nodes that may connect. Changes count from the next association."""


@peer.command()
@click.argument("ae_title", metavar="AE")
@click.option("--host", required=True, help="The name or address that it calls from.")
@click.option("--port", type=click.IntRange(1, 65535), help="The port that it listens on.")
@click.option("--allow", required=True, callback=_rights, help="Any of store,query,retrieve.")
@click.option("--issuer", default="", help="For its patient IDs, where objects name no issuer.")
@click.option("--tls", is_flag=True, help="Call it over TLS, and refuse it without.")
@click.pass_obj
def add(
    settings: Settings,
    ae_title: str,
    host: str,
    port: int | None,
    allow: frozenset[Right],
    issuer: str,
    tls: bool,
) -> None:
    """Register a peer, or replace the one with this AE title."""
    database = open_archive(settings).database
    peers.save_peer(database, Peer(ae_title, host, port, allow, issuer.strip(), tls))
    detail = f"peer {ae_title} at {host}: {','.join(sorted(allow))}"
    audit.record(database, audit.command_line(), audit.Action.CONFIGURE, detail=detail)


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
    click.echo(f"{ae_title} at {called.host}:{called.port} answers{' over TLS' * called.tls}")


@peer.command()
@click.argument("ae_title", metavar="AE")
@click.pass_obj
def remove(settings: Settings, ae_title: str) -> None:
    """Remove a peer."""
    database = open_archive(settings).database
    peers.remove_peer(database, ae_title)
    detail = f"removed peer {ae_title}"
    audit.record(database, audit.command_line(), audit.Action.CONFIGURE, detail=detail)
