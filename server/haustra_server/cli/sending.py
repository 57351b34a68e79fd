"""`haustra send` and `haustra errands`."""

import click

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.catalog.headers import FrameRef
from haustra.pacs import outbox
from haustra.pacs.outbox import Errand, State
from haustra.pacs.results import requesting
from haustra.search.whole_study import study_by_uid
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_server.cli.tables import print_table, printable
from haustra_server.pacs.runner import see_through

_to = click.option("--to", metavar="PEER", help="The peer to send to, if several take results.")


@click.group()
def send() -> None:
    """Send a result to the PACS. Sending it twice leaves one copy there."""


@send.command()
@click.argument("uid", metavar="INSTANCE_UID")
@click.option("--frame", default=1, help="The frame of the instance, counted from 1.")
@click.option("--sha256", help="The file's checksum, if several instances have the UID.")
@_to
@click.pass_obj
def depth(settings: Settings, uid: str, frame: int, sha256: str | None, to: str | None) -> None:
    """A frame's depth map, as a Secondary Capture."""
    archive, which = open_archive(settings), FrameRef(uid, frame, sha256)
    _await(
        archive, requesting.ask_for_depth_map(archive.database, audit_log.command_line(), which, to)
    )


@send.command()
@click.argument("uid", metavar="STUDY_UID")
@_to
@click.pass_obj
def priors(settings: Settings, uid: str, to: str | None) -> None:
    """An exam's confirmed priors, as a Key Object Selection."""
    archive, who = open_archive(settings), audit_log.command_line()
    with archive.database.read() as connection:
        study_id = study_by_uid(connection, uid).study_id
    _await(archive, requesting.ask_for_confirmed_priors(archive.database, who, study_id, to))


def _await(archive: Archive, asked: Errand) -> None:
    errand = see_through(archive, asked.id)
    remark = printable(errand.remark)
    if errand.state is State.WAITING:
        raise click.ClickException(f"{remark}. The server keeps trying: see `haustra errands`")
    if errand.state is State.FAILED:
        raise click.ClickException(remark)
    click.echo(remark)


@click.command("errands")
@click.option("--state", type=click.Choice([*map(str, State)]), help="Only errands in this state.")
@click.option(
    "--limit",
    default=50,
    type=click.IntRange(1, 1 << 30),
    show_default=True,
    help="The most errands to list.",
)
@click.option("--retry", is_flag=True, help="Try the failed and waiting errands now.")
@click.pass_obj
def list_errands(settings: Settings, state: str | None, limit: int, retry: bool) -> None:
    """List what is queued for other DICOM nodes.

    These are results to send, priors to fetch and Storage Commitment reports.
    """
    database, who = open_archive(settings).database, audit_log.command_line()
    if retry:
        with database.write() as connection:
            count = outbox.retry(connection)
            audit_log.record_in(
                connection, who, audit_log.Action.EDIT, detail=f"{count} errands retried"
            )
        click.echo(f"Errands due again: {count}")
        return
    with database.read() as connection:
        found = outbox.list_errands(connection, state=State(state) if state else None, limit=limit)
    studies = filter(None, (errand.study_instance_uid for errand in found))
    audit_log.record(database, who, audit_log.Action.LIST, studies, "errands")
    print_table(
        ["Asked", "Kind", "Peer", "State", "Attempts", "Exam", "Remark"], map(_cells, found)
    )


def _cells(errand: Errand) -> list[object]:
    asked = f"{errand.asked_at.astimezone():%Y-%m-%d %H:%M}"
    study = errand.study_instance_uid
    return [asked, errand.kind, errand.peer, errand.state, errand.attempts, study, errand.remark]
