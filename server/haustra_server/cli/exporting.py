"""`haustra export` and `haustra project`."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from haustra import accounts, export
from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.errors import InvalidInputError
from haustra.export import leases, listing, projects, selection, snapshot
from haustra.export.cohort import Cohort, Order, parse_order
from haustra.jobs import feature_versions
from haustra.ops.counts import read_status
from haustra.search.parameters import choices
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_server.cli.tables import print_table

Command = TypeVar("Command", bound=Callable[..., Any])

_METAVARS = {"date_from": "DAY", "date_to": "DAY", "similar_to": "FRAME", "similar_count": "N"}


def _cohort_options(command: Command) -> Command:
    for name, field in reversed(Cohort.model_fields.items()):
        word, terms = name.replace("_", "-"), "|".join(choices(field))
        if field.annotation is bool:
            option = click.option(f"--{word}", is_flag=True, help=field.description)
        elif field.annotation == bool | None:
            option = click.option(f"--{word}/--no-{word}", default=None, help=field.description)
        else:
            metavar = f"[{terms}]" if terms else _METAVARS.get(name)
            option = click.option(f"--{word}", metavar=metavar, help=field.description)
        command = option(command)
    return command


@click.command("export")
@click.argument("outdir", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--project",
    required=True,
    help="The project's name. Its exports share their pseudonyms and splits.",
)
@click.option("--dicom", is_flag=True, help=Order.model_fields["dicom"].description)
@click.option("--count", is_flag=True, help="Only count the cohort.")
@click.option("--no-wait", is_flag=True, help="Leave out frames that are not indexed yet.")
@_cohort_options
@click.pass_obj
def export_command(
    settings: Settings, /, outdir: Path | None, count: bool, no_wait: bool, **given: Any
) -> None:
    """Write a de-identified data set.

    OUTDIR must be a new or empty folder. Without a filter, the cohort is every frame.
    """
    order, who = parse_order(given), audit_log.command_line()
    if not count:
        if outdir is None:
            raise click.UsageError("Give the folder to write to, or --count")
        if outdir.exists() and (held := next(outdir.iterdir(), None)):
            raise InvalidInputError(
                f"{outdir} is not empty: it holds {held.name}. Give a new or empty folder"
            )
    archive = open_archive(settings)
    archive.require_folder()
    feature_versions.choose_first_model(archive.database, settings.depth_model)
    if not (count or no_wait):
        _wait_for_indexing(archive)
    found = selection.count(archive, who, order)
    click.echo(f"Cohort: {found.frames} frames, {found.exams} exams, {found.patients} patients")
    if found.waiting:
        click.echo(f"{found.waiting} more objects are not indexed, and are left out.", err=True)
    if found.unidentified:
        click.echo(
            f"{found.unidentified} more frames have no identifiable patient, and are left out "
            "because someone has opted out. --include-unidentified takes them in.",
            err=True,
        )
    if outdir and not count:
        outdir.mkdir(parents=True, exist_ok=True)
        _write(archive, order, outdir)


def _wait_for_indexing(archive: Archive) -> None:
    with archive.database.read() as connection:
        status = read_status(connection)
    if not status.pending:
        return
    from haustra_workers.progress import progress_bar
    from haustra_workers.standalone_export import index_waiting

    with progress_bar() as bar:
        task = bar.add_task("Indexing what has arrived", total=status.pending)
        index_waiting(archive, lambda left: bar.update(task, completed=status.pending - left))
        bar.update(task, completed=status.pending)


def _write(archive: Archive, order: Order, outdir: Path) -> None:
    with _loading():
        from haustra_workers.exporting.job import write_folder
        from haustra_workers.progress import progress_bar
        from haustra_workers.standalone_export import serving_estimator

    who = audit_log.command_line()
    name = snapshot.start(archive, who, order, served=False)
    try:
        with archive.database.read() as connection:
            frames = listing.find_export(connection, who, name).frames
        estimator = None
        if frames:
            # Each core has a frame of its own, so a network's further threads would only spin.
            os.environ.setdefault("OMP_NUM_THREADS", "1")
            with _loading():
                estimator = serving_estimator(archive)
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


@contextmanager
def _loading() -> Iterator[None]:
    """Libraries stay until the command ends, so the garbage collector need never search them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@click.group()
def project() -> None:
    """Manage the projects that exports belong to."""


@project.command("list")
@click.pass_obj
def list_projects(settings: Settings) -> None:
    """List the projects, each with the account that may use it."""
    with open_archive(settings).database.read() as connection:
        found = projects.list_projects(connection, audit_log.command_line())
        names = accounts.account_names(connection)
    rows = ([one.name, names.get(one.owner, "(admins only)")] for one in found)
    print_table(["Project", "Owner"], rows)


@project.command()
@click.argument("name")
@click.argument("owner")
@click.pass_obj
def give(settings: Settings, /, name: str, owner: str) -> None:
    """Hand a project and its reviewed exports to the user or token called OWNER."""
    projects.give(open_archive(settings).database, audit_log.command_line(), name, owner)
