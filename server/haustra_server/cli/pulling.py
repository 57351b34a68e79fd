"""`haustra pull`."""

from collections.abc import Sequence
from contextlib import closing
from datetime import datetime

import click
from rich.console import Console
from rich.filesize import decimal
from rich.progress import track

from haustra.audit import audit_log
from haustra.pacs.peers import find_peer
from haustra.settings import Settings
from haustra.spreadsheets.dates import DateOrder
from haustra.spreadsheets.typed_dates import read_range
from haustra_server.bootstrap import open_archive
from haustra_server.cli.tables import print_table, printable
from haustra_server.pacs.listing import Listing, RemoteStudy, Window, newest_first
from haustra_server.pacs.modalities import Modalities
from haustra_server.pacs.pulling import Puller, PullOutcome
from haustra_server.pacs.remote import Remote

_DAYS_IN_A_QUERY = 92


@click.command()
@click.argument("ae_title", metavar="PEER")
@click.option(
    "--from", "first", required=True, metavar="DATE", help="The first day, month or year."
)
@click.option(
    "--to",
    "last",
    default="today",
    metavar="DATE",
    help="The last day, month or year. By default, today.",
)
@click.option(
    "--date-order",
    type=click.Choice([*map(str, DateOrder)]),
    help="How to read a date such as 3/4/2024.",
)
@click.option(
    "--modality",
    multiple=True,
    metavar="CODES",
    help="The modalities to fetch, such as ES,US, or the word any. By default, ES, and also "
    "OT, SC and XC unless the exam is a radiology exam.",
)
@click.option(
    "--by",
    type=click.Choice(["auto", "get", "move"], case_sensitive=False),
    help="C-GET or C-MOVE. By default, C-GET where the peer offers it.",
)
@click.option(
    "--rate",
    type=click.FloatRange(0.001),
    metavar="MB/S",
    help="At most this many megabytes a second, on average.",
)
@click.option("--dry-run", is_flag=True, help="Count what is missing, and fetch nothing.")
@click.option("--deleted", is_flag=True, help="Also fetch exams that were deleted here.")
@click.pass_obj
def pull(
    settings: Settings,
    ae_title: str,
    first: str,
    last: str,
    date_order: str | None,
    modality: tuple[str, ...],
    by: str | None,
    rate: float | None,
    dry_run: bool,
    deleted: bool,
) -> None:
    """Fetch a range of dates from a PACS, newest first.

    Run it again to go on where it stopped. The status is 1 if anything is missing.
    """
    order, today = DateOrder(date_order) if date_order else None, datetime.now().astimezone().date()
    window, modalities = Window(*read_range(first, last, order, today)), Modalities.parse(modality)
    archive, console = open_archive(settings), Console(stderr=True)
    archive.require_folder()
    with closing(Remote(archive, find_peer(archive.database, ae_title), by)) as remote:
        click.echo(f"Exams at {ae_title} from {window.first} to {window.last}")
        listing, who, outcomes = Listing(remote), audit_log.command_line(), []
        detail = f"exams at {ae_title} from {window.first} to {window.last}"
        audit_log.record(archive.database, who, audit_log.Action.QUERY, detail=detail)
        studies = _listed(listing, window, modalities, console)
        puller = Puller(archive, remote, who, modalities, rate and rate * 1e6, deleted, dry_run)
        try:
            for study in track(studies, "Counting" if dry_run else "Fetching", console=console):
                outcomes.append(outcome := puller.pull(study))
                if outcome.disputed:
                    said = f"{study.uid}: filed under two patients. Settle it in Review"
                    console.out(printable(said), highlight=False)
                if outcome.problem:
                    said = f"{study.uid}: {outcome.missing} missing. {outcome.problem}"
                    console.out(printable(said), highlight=False)
                elif outcome.fetched and not console.is_terminal:  # A file shows no bar.
                    said = f"Exam {len(outcomes)} of {len(studies)}: {decimal(outcome.size)}"
                    console.out(said, highlight=False)
        finally:
            _summarise(outcomes, len(studies), dry_run)
    for uid in sorted(listing.undated):
        console.out(printable(f"{uid}: has no date, so it was left"), highlight=False)
    click.echo(f"Exams without a date are in no range. If {ae_title} has any, send them from it.")
    for gap in listing.gaps:
        console.out(gap, highlight=False)
    if listing.gaps or any(outcome.problem for outcome in outcomes):
        raise click.ClickException("Some exams are missing. Run the same command again to retry")


def _listed(
    listing: Listing, window: Window, modalities: Modalities, console: Console
) -> list[RemoteStudy]:
    return newest_first(
        study
        for piece in track(window.pieces(_DAYS_IN_A_QUERY), "Listing", console=console)
        for modality in modalities.queried
        for study in listing.exams(piece, ModalitiesInStudy=modality)
    )


def _summarise(outcomes: Sequence[PullOutcome], listed: int, dry_run: bool) -> None:
    def row(name: str, counts: Sequence[int]) -> tuple[str, int, int]:
        return name, sum(map(bool, counts)), sum(counts)

    fetched = row("Fetched", [one.fetched for one in outcomes])
    lacking = row("To fetch" if dry_run else "Missing", [one.missing for one in outcomes])
    whole = row("Already here", [one.present for one in outcomes if one.was_here])
    left = {
        "Also filed here under another patient (see Review)": sum(o.disputed for o in outcomes),
        "Deleted here, so not fetched (see --deleted)": sum(one.deleted for one in outcomes),
        "No series of these modalities": outcomes.count(PullOutcome()),
        "Not reached": listed - len(outcomes),
    }
    size = decimal(sum(one.size for one in outcomes))
    rows: list[Sequence[object]] = (
        [whole, lacking] if dry_run else [(*fetched, size), whole, lacking]
    )
    print_table(["", "Exams", "Objects"], rows + [each for each in left.items() if each[1]])
