"""`haustra import`."""

from collections import Counter
from datetime import datetime, time
from pathlib import Path

import click
from rich.console import Console
from rich.progress import track

from haustra.archive import Archive
from haustra.catalog import patient_ids
from haustra.catalog.patient_identity import fold_id, is_placeholder
from haustra.errors import InvalidInputError
from haustra.lifecycle import patient_details
from haustra.ops.counts import read_status
from haustra.settings import Settings
from haustra_dicom.derived.imported_image import ImportedStudy
from haustra_server.bootstrap import open_archive
from haustra_server.cli.tables import printable
from haustra_server.importing import PreviewError, import_file, list_files

_DAYS = ["%Y-%m-%d", "%Y%m%d"]
_DATETIMES = [*_DAYS, "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S"]


@click.command("import")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--patient-id",
    default="",
    help="The ID of the pictures' patient. Without it, no exam is linked to another.",
)
@click.option(
    "--new-patient",
    is_flag=True,
    help="Create a new patient, even if their ID resembles one on file.",
)
@click.option(
    "--patient-name", default="", help="The name of the pictures' patient, as Family^Given."
)
@click.option(
    "--birth-date",
    type=click.DateTime(_DAYS),
    metavar="YYYY-MM-DD",
    help="The birth date of the pictures' patient.",
)
@click.option(
    "--date",
    "taken",
    type=click.DateTime(_DATETIMES),
    metavar="'YYYY-MM-DD [HH:MM]'",
    help="The date of the pictures' exam. Without it, the exam is never shown as a prior.",
)
@click.option("--issuer", default="", help="The issuer of patient IDs that come without one.")
@click.pass_obj
def import_files(
    settings: Settings,
    paths: tuple[Path, ...],
    patient_id: str,
    new_patient: bool,
    patient_name: str,
    birth_date: datetime | None,
    taken: datetime | None,
    issuer: str,
) -> None:
    """Store DICOM, JPEG, PNG and MP4 files. Each folder of pictures and videos is one exam."""
    archive, console = open_archive(settings), Console(stderr=True)
    archive.require_folder()
    if not (new_patient or is_placeholder(patient_id)):
        _require_as_on_file(archive, patient_id.strip(), issuer.strip())
    # A day alone parses as midnight, which would make the exam a prior of that whole day.
    moment = taken.date() if taken and taken.time() == time.min else taken
    study = ImportedStudy(
        "", patient_id, patient_name, issuer, birth_date and birth_date.date(), moment
    )
    counts = Counter(dict.fromkeys(["stored", "duplicate", "conflict", "skipped", "refused"], 0))
    for path in track(list(list_files(paths)), "Importing", console=console):
        try:
            counts[import_file(archive, path, study) or "skipped"] += 1
        except (PreviewError, InvalidInputError) as error:
            counts["skipped" if isinstance(error, PreviewError) else "refused"] += 1
            console.out(printable(f"{path}: {error}"), highlight=False)
    click.echo(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    with archive.database.read() as connection:
        if (status := read_status(connection)).pending and not status.workers:
            click.echo("No worker is running; indexing begins when one does.", err=True)
    if counts["refused"]:
        raise SystemExit(1)


def _require_as_on_file(archive: Archive, typed: str, issuer: str) -> None:
    """Pictures are filed under the ID and issuer exactly as given, so `417` would split `00417`."""
    with archive.database.read() as connection:
        keys = {
            one.patient_key
            for one in patient_ids.fitting(connection, typed)
            if not (issuer and one.issuer) or fold_id(issuer) == fold_id(one.issuer)
        }
        alike = [patient_details.find_person(connection, key) for key in keys]
    if alike and (typed, issuer) not in {(one.patient_id, one.issuer) for one in alike}:
        raise InvalidInputError(
            "A patient on file has this ID in another spelling, under another issuer, or as a "
            "former ID. Use the ID and issuer that `haustra patient show` prints, or "
            "--new-patient if this is someone else"
        )
