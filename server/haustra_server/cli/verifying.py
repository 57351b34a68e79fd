"""`haustra verify`."""

import sys
from collections.abc import Collection, Iterable

import click

from haustra.settings import Settings
from haustra_server.bootstrap import open_existing
from haustra_server.cli.tables import printable

_SHOWN = 20


@click.command()
@click.option("--quick", is_flag=True, help="Check sizes and counts, and read no content.")
@click.option("--repair", is_flag=True, help="Repair the index and the queue, then check again.")
@click.option(
    "--all", "show_all", is_flag=True, help=f"List more than {_SHOWN} of each kind of problem."
)
@click.pass_obj
def verify(settings: Settings, quick: bool, repair: bool, show_all: bool) -> None:
    """Check the archive for damage.

    It compares the files, the database and this host's index.
    The exit status is 0 only if no problem is found.
    """
    from haustra.ops.verify import verification

    archive = open_existing(settings)
    report = verification.verify(archive, quick=quick, track=tracked)
    if repair and report.findings:
        verification.repair(archive, report)
        report = verification.verify(archive, quick=quick, track=tracked)
    for fault, subjects in report.findings.items():
        click.echo(f"{fault.title}: {len(subjects):,}")
        for subject in subjects if show_all else subjects[:_SHOWN]:
            click.echo(f"  {printable(subject)}")
        click.echo(f"  {fault.advice}")
    checked = f"{report.files:,} files ({report.bytes / 1e9:,.2f} GB) and {report.frames:,} frames"
    if report.findings:
        raise click.ClickException(f"Checked {checked}, and found problems")
    click.echo(f"Checked {checked}. All is well.")


def tracked(files: Collection[str]) -> Iterable[str]:
    if not sys.stderr.isatty():
        return files
    from rich import progress
    from rich.console import Console

    return progress.track(files, "Files", console=Console(stderr=True), transient=True)
