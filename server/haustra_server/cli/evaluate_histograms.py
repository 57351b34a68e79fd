"""`haustra evaluate histograms`: the second paper's experiments."""

from pathlib import Path

import click


@click.command("histograms")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--close-ups", is_flag=True, help="Cut close-ups of 50, 25 and 10% as the queries.")
@click.option("--altered", is_flag=True, help="Turn, re-expose and JPEG-compress the close-ups.")
@click.option(
    "--groups",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A CSV or XLSX file with the columns file and group.",
)
@click.option("--crop", type=click.IntRange(min=16), help="Keep a central square of this side.")
@click.option("--every", type=click.IntRange(min=1), default=1, help="Ask one query in this many.")
@click.option(
    "--method",
    "methods",
    multiple=True,
    help="A row of the table, such as FP-HS-9+SIFT or best, in place of all. May be repeated.",
)
@click.option(
    "--json",
    "json_path",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write the results to this file.",
)
@click.option(
    "--plots",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Draw recall curves into this folder.",
)
def histograms(
    folder: Path,
    close_ups: bool,
    altered: bool,
    groups: Path | None,
    crop: int | None,
    every: int,
    methods: tuple[str, ...],
    json_path: Path | None,
    plots: Path | None,
) -> None:
    """Score colour histograms, SIFT and their hybrids on the frames in FOLDER.

    Near-duplicates need groups: UKBench's file names, sub-folders, or a CSV file. Each group's
    first frame is the query. Close-ups need only the frames.
    """
    if altered and not close_ups:
        raise click.UsageError("--altered needs --close-ups.")
    if groups and close_ups:
        raise click.UsageError("--close-ups uses no groups: each frame is its own answer.")

    from haustra_workers.datasets import colour_files
    from haustra_workers.evaluation import histogram_tasks
    from haustra_workers.evaluation.groups import read_groups
    from haustra_workers.evaluation.histogram_methods import METHODS
    from haustra_workers.evaluation.histograms import evaluate_histograms
    from haustra_workers.evaluation.recall_plots import plot_recall
    from haustra_workers.evaluation.report import print_report, write_json

    about: dict[str, object] = {"data": folder.resolve().name}
    if close_ups:
        task = histogram_tasks.close_ups(colour_files(folder), crop, every, altered)
        about["altered"] = altered
    else:
        task = histogram_tasks.duplicates(read_groups(folder, groups), crop, every)
    report, outcomes = evaluate_histograms(task, methods or METHODS, about)
    print_report(report)
    if json_path:
        write_json(report, json_path)
    if plots:
        for title, outcome in outcomes.items():
            plot_recall(title, outcome.ranks, task.cutoffs, plots)
