"""`haustra opt-out`."""

from typing import BinaryIO

import click

from haustra.audit import audit_log
from haustra.catalog.patient_ids import fitting
from haustra.errors import NotFoundError
from haustra.export import listing, opt_outs, withdrawal
from haustra.export.opt_out_file import read_opt_outs
from haustra.export.opt_outs import PatientId, Recorded
from haustra.settings import Settings
from haustra.spreadsheets.sheets import MAX_BYTES
from haustra_server.bootstrap import open_archive
from haustra_server.cli.tables import print_table, printable

_ALL = 1 << 30
_ISSUER = click.option(
    "--issuer", default="", help="The issuer of the IDs. Without it, they count under any issuer."
)


@click.group("opt-out")
def opt_out() -> None:
    """Keep patients out of every research export."""


@opt_out.command()
@click.argument("patient_ids", nargs=-1, required=True)
@_ISSUER
@click.pass_obj
def add(settings: Settings, /, patient_ids: tuple[str, ...], issuer: str) -> None:
    """Record opt-outs. The patients need not be in the archive yet."""
    archive = open_archive(settings)
    given = [PatientId.typed(identifier, issuer) for identifier in patient_ids]
    _tell(withdrawal.opt_out(archive, audit_log.command_line(), given))


@opt_out.command("import")
@click.argument("file", type=click.File("rb"))
@_ISSUER
@click.option("--column", "heading", default="", help="The heading of the IDs, if it is unusual.")
@click.option(
    "--encoding", default="", help="The encoding of a CSV file, if its letters come out wrong."
)
@click.pass_obj
def import_list(settings: Settings, /, file: BinaryIO, **options: str) -> None:
    """Record every row of a CSV or XLSX file. The status is 1 if a line is not understood."""
    archive = open_archive(settings)
    listed = read_opt_outs(archive.database, file.read(MAX_BYTES + 1), **options)
    _tell(withdrawal.opt_out(archive, audit_log.command_line(), listed.patients))
    for problem in listed.problems:
        click.echo(printable(f"Not recorded: {problem}"), err=True)
    if listed.problems:
        raise SystemExit(1)


@opt_out.command("list")
@click.pass_obj
def list_opt_outs(settings: Settings) -> None:
    """List the opt-outs, each with the past exports that held the patient."""
    database = open_archive(settings).database
    audit_log.record(database, audit_log.command_line(), audit_log.Action.LIST, detail="opt-outs")
    with database.read() as connection:
        found = opt_outs.find(connection, limit=_ALL)
    rows = (
        [
            o.patient_id,
            o.issuer,
            "yes" if o.in_archive else "no",
            o.recorded_by,
            f"{o.recorded_at:%F}",
            " ".join(o.exports),
        ]
        for o in found
    )
    print_table(["Patient ID", "Issuer", "In the archive", "By", "On", "Past exports"], rows)


@opt_out.command()
@click.argument("patient_id")
@click.pass_obj
def exports(settings: Settings, /, patient_id: str) -> None:
    """List the past exports that held a patient, whether or not they have opted out."""
    with open_archive(settings).database.read() as connection:
        identifier = PatientId.typed(patient_id).identifier
        names = opt_outs.exports_that_held(connection, identifier)
        if not (names or fitting(connection, identifier)):
            raise NotFoundError("No patient in the archive or in a past export has this ID")
        found = listing.list_exports(connection, audit_log.command_line(), names, limit=_ALL)
    rows = ([e.id, e.project, e.started_by, f"{e.created_at:%F}", e.whereabouts] for e in found)
    print_table(["Export", "Project", "By", "On", "Copies"], rows)


@opt_out.command()
@click.argument("patient_id")
@click.option("--issuer", default="", help="The issuer, as the list shows it.")
@click.pass_obj
def remove(settings: Settings, /, patient_id: str, issuer: str) -> None:
    """Take an opt-out back."""
    database = open_archive(settings).database
    with database.read() as connection:
        found = opt_outs.find(connection, patient_id, limit=_ALL)
    meant = [o for o in found if (o.patient_id, o.issuer) == (patient_id, issuer)]
    if not meant:
        raise NotFoundError("There is no such opt-out. Give the ID and issuer as they are listed")
    if not opt_outs.remove(database, audit_log.command_line(), meant[0].id):
        click.echo("Another opt-out still fits the patient. See `haustra opt-out list`")


def _tell(recorded: Recorded) -> None:
    click.echo(
        f"{recorded.added} added, {recorded.already_known} already known, "
        f"{recorded.exports_withdrawn} exports withdrawn from the server"
    )
    if recorded.unmatched:
        click.echo(
            f"{recorded.unmatched} of these IDs fit no patient in the archive. They will apply "
            "if such a patient arrives. Check the IDs and issuers"
        )
    if recorded.past_exports:
        click.echo(f"Past exports that held them: {' '.join(recorded.past_exports)}")
