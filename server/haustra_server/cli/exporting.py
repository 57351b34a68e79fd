"""`haustra export`, `haustra opt-out` and `haustra project`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import click

from haustra import audit, export, versions
from haustra.archive import Archive
from haustra.errors import InvalidInputError, NotFoundError
from haustra.export import leases, listing, opt_outs, projects, selection, snapshot, withdrawal
from haustra.export.cohort import Cohort, Order, parse_order
from haustra.export.opt_out_file import read_opt_outs
from haustra.export.opt_outs import PatientId, Recorded
from haustra.pathology import MAX_BYTES
from haustra.search.parameters import choices
from haustra.settings import Settings
from haustra.status import read_status
from haustra_server.cli.opening import open_archive
from haustra_server.cli.tables import print_table, printable

Command = TypeVar("Command", bound=Callable[..., Any])

_ALL = 1 << 30
_METAVARS = {"date_from": "DAY", "date_to": "DAY", "similar_to": "FRAME", "similar_count": "N"}
_ISSUER = click.option("--issuer", default="", help="Without it, the ID counts under any issuer.")


def _cohort_options(command: Command) -> Command:
    for name, field in reversed(Cohort.model_fields.items()):
        terms, flag = "|".join(choices(field)), field.annotation is bool
        metavar = f"[{terms}]" if terms else _METAVARS.get(name)
        option = f"--{name.replace('_', '-')}"
        told: dict[str, Any] = {"is_flag": True} if flag else {"metavar": metavar}
        command = click.option(option, help=field.description, **told)(command)
    return command


@click.command("export")
@click.argument("outdir", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option("--project", required=True, help="Pseudonyms and splits are stable within it.")
@click.option("--dicom", is_flag=True, help=Order.model_fields["dicom"].description)
@click.option("--count", is_flag=True, help="Only count the cohort.")
@_cohort_options
@click.pass_obj
def export_command(settings: Settings, /, outdir: Path | None, count: bool, **given: Any) -> None:
    """Write a de-identified data set to a new or empty folder. By default, of every frame."""
    order, who = parse_order(given), audit.command_line()
    if not count:
        if outdir is None:
            raise click.UsageError("Give the folder to write to, or --count")
        if outdir.exists() and any(outdir.iterdir()):
            raise InvalidInputError(f"{outdir} is not empty. Give a new or empty folder")
    archive = open_archive(settings)
    archive.require_folder()
    versions.choose_first_model(archive.database, settings.depth_model)
    if not count:
        _index_if_alone(archive)
    found = selection.count(archive, who, order)
    click.echo(f"Cohort: {found.frames} frames, {found.exams} exams, {found.patients} patients")
    if found.waiting:
        click.echo(f"{found.waiting} more objects are not indexed, and are left out.", err=True)
    if outdir and not count:
        outdir.mkdir(parents=True, exist_ok=True)
        _write(archive, order, outdir)


def _index_if_alone(archive: Archive) -> None:
    with archive.database.read() as connection:
        status = read_status(connection)
    if not status.pending or status.workers:
        return
    from haustra_workers.exporting.alone import index_waiting
    from haustra_workers.progress import progress_bar

    with progress_bar() as bar:
        task = bar.add_task("No worker is running. Indexing first", total=status.pending)
        index_waiting(archive, lambda left: bar.update(task, completed=status.pending - left))
        bar.update(task, completed=status.pending)


def _write(archive: Archive, order: Order, outdir: Path) -> None:
    from haustra_workers.exporting.alone import serving_estimator
    from haustra_workers.exporting.job import write_folder
    from haustra_workers.progress import progress_bar

    who = audit.command_line()
    name = snapshot.start(archive, who, order, served=False)
    try:
        with archive.database.read() as connection:
            frames = listing.find_export(connection, who, name).frames
        estimator = serving_estimator(archive) if frames else None
        if not (job := leases.claim(archive, name)):
            raise InvalidInputError("The export was withdrawn or cancelled. Start it again")
        with progress_bar() as bar:
            task = bar.add_task("Starting", total=100)

            def report(progress: float, doing: str) -> None:
                bar.update(task, completed=100 * progress, description=doing)

            write_folder(archive, job, estimator, outdir, report)
            report(1, "Done")
    finally:
        export.sweep(archive)
    with archive.database.read() as connection:
        exported = listing.find_export(connection, who, name).exported or 0
    click.echo(f"Export {name}: {exported} frames written, {frames - exported} left out")
    click.echo(f"Read {outdir / 'README.md'}, and look through its contact sheets.", err=True)


@click.group("opt-out")
def opt_out() -> None:
    """Keep patients out of every research export."""


@opt_out.command()
@click.argument("patient_ids", nargs=-1, required=True)
@_ISSUER
@click.pass_obj
def add(settings: Settings, /, patient_ids: tuple[str, ...], issuer: str) -> None:
    """Record opt-outs, also of patients who are not in the archive yet."""
    archive = open_archive(settings)
    given = [PatientId(identifier.strip(), issuer.strip()) for identifier in patient_ids]
    _tell(withdrawal.opt_out(archive, audit.command_line(), given))


@opt_out.command("import")
@click.argument("file", type=click.File("rb"))
@_ISSUER
@click.option("--column", "heading", default="", help="The heading of the IDs, if it is unusual.")
@click.option("--encoding", default="", help="Of a CSV file, if its letters come out wrong.")
@click.pass_obj
def import_list(settings: Settings, /, file: BinaryIO, **options: str) -> None:
    """Record every row of a CSV or XLSX file. The status is 1 if a row names no patient."""
    listed = read_opt_outs(file.read(MAX_BYTES + 1), **options)
    _tell(withdrawal.opt_out(open_archive(settings), audit.command_line(), listed.patients))
    for problem in listed.problems:
        click.echo(printable(f"Not recorded: {problem}"), err=True)
    if listed.problems:
        raise SystemExit(1)


@opt_out.command("list")
@click.pass_obj
def list_opt_outs(settings: Settings) -> None:
    """List the opt-outs, each with the past exports that held the patient."""
    database = open_archive(settings).database
    audit.record(database, audit.command_line(), audit.Action.LIST, detail="opt-outs")
    with database.read() as connection:
        found = opt_outs.find(connection, limit=_ALL)
    rows = (
        [
            *(o.patient_id, o.issuer, "yes" if o.in_archive else "no"),
            *(o.recorded_by, f"{o.recorded_at:%F}", " ".join(o.exports)),
        ]
        for o in found
    )
    print_table(["Patient ID", "Issuer", "In the archive", "By", "On", "Past exports"], rows)


@opt_out.command()
@click.argument("patient_id")
@click.pass_obj
def exports(settings: Settings, /, patient_id: str) -> None:
    """List the past exports that held a patient, who need not have opted out."""
    with open_archive(settings).database.read() as connection:
        names = opt_outs.exports_that_held(connection, patient_id)
        found = listing.list_exports(connection, audit.command_line(), names, limit=_ALL)
    rows = ([e.id, e.project, e.started_by, f"{e.created_at:%F}", e.whereabouts] for e in found)
    print_table(["Export", "Project", "By", "On", "Copies"], rows)


@opt_out.command()
@click.argument("patient_id")
@click.option("--issuer", default="", help="As the list shows it.")
@click.pass_obj
def remove(settings: Settings, /, patient_id: str, issuer: str) -> None:
    """Take an opt-out back."""
    database = open_archive(settings).database
    with database.read() as connection:
        found = opt_outs.find(connection, patient_id, limit=_ALL)
    meant = [o for o in found if (o.patient_id, o.issuer) == (patient_id, issuer)]
    if not meant:
        raise NotFoundError("There is no such opt-out. Give the ID and issuer as they are listed")
    opt_outs.remove(database, audit.command_line(), meant[0].id)


@click.group()
def project() -> None:
    """The projects that exports are made for."""


@project.command("list")
@click.pass_obj
def list_projects(settings: Settings) -> None:
    """List the projects, each with the account that may use it."""
    with open_archive(settings).database.read() as connection:
        found = projects.list_projects(connection, audit.command_line())
    print_table(["Project", "Owner"], ([one.name, one.owner or "(admins only)"] for one in found))


@project.command()
@click.argument("name")
@click.argument("owner")
@click.pass_obj
def give(settings: Settings, /, name: str, owner: str) -> None:
    """Hand a project and its exports to the user or token called OWNER."""
    projects.give(open_archive(settings).database, audit.command_line(), name, owner)


def _tell(recorded: Recorded) -> None:
    click.echo(
        f"{recorded.added} added, {recorded.already_known} already known, "
        f"{recorded.exports_withdrawn} exports withdrawn from the server"
    )
    if recorded.unmatched:
        click.echo(
            f"{recorded.unmatched} of those added fit no patient in the archive. They hold for one "
            "who arrives later; check their IDs and issuers"
        )
    if recorded.past_exports:
        click.echo(f"Past exports that held them: {' '.join(recorded.past_exports)}")
