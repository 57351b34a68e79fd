"""`haustra rejection`."""

import click

from haustra.audit import audit_log
from haustra.audit.audit_log import Action, command_line
from haustra.lifecycle.iocm import managing
from haustra.settings import Settings
from haustra_server.bootstrap import open_existing
from haustra_server.cli.patients import echo_deleted, yes_option
from haustra_server.cli.tables import print_table

_note = click.argument("note_id", metavar="NOTE", type=click.IntRange(1, 1 << 62))


@click.group()
def rejection() -> None:
    """Manage the rejection notes (IOCM) that have come in."""


@rejection.command("list")
@click.option(
    "--limit",
    type=click.IntRange(1, 1 << 30),
    default=100,
    show_default=True,
    help="The most notes to list.",
)
@click.pass_obj
def list_notes(settings: Settings, limit: int) -> None:
    """List the notes, newest first."""
    database = open_existing(settings).database
    with database.read() as connection:
        notes = managing.list_notes(connection, limit)
    studies = [note.study_instance_uid for note in notes]
    audit_log.record(database, command_line(), Action.LIST, studies, "rejection notes")
    rows = [
        (
            n.id,
            f"{n.received_at.astimezone():%Y-%m-%d %H:%M}",
            n.source,
            n.reason.label,
            n.named,
            n.withheld,
            n.undone_by,
            n.study_instance_uid,
        )
        for n in notes
    ]
    headings = "Note", "Received", "From", "Reason", "Names", "Withholds", "Undone by", "Exam"
    print_table(headings, rows)


@rejection.command()
@_note
@click.pass_obj
def undo(settings: Settings, note_id: int) -> None:
    """Restore the objects that a note rejects."""
    from haustra_dicom.objects.undo_rejection import undo_note

    undo_note(open_existing(settings), command_line(), note_id)
    click.echo("Undone.")


@rejection.command()
@_note
@yes_option
@click.pass_obj
def erase(settings: Settings, note_id: int, yes: bool) -> None:
    """Permanently delete the objects that a note rejects.

    The note stays, so they are still rejected if they are sent again.
    """
    archive = open_existing(settings)
    with archive.database.read() as connection:
        count = managing.find_note(connection, note_id).withheld
    if not yes:
        click.confirm(f"Delete {count} rejected objects for good?", abort=True)
    echo_deleted(managing.erase_withheld(archive, command_line(), note_id, None if yes else count))
