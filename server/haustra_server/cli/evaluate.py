"""`haustra evaluate`, and its command for the first paper."""

from pathlib import Path

import click

from haustra.settings import Settings
from haustra_server.cli.evaluate_histograms import histograms


@click.group(commands=[histograms])
def evaluate() -> None:
    """Repeat the papers' experiments. They use the server's own feature code."""


@evaluate.command("depth-lines")
@click.argument(
    "folder", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option(
    "--rendered",
    type=click.Choice(["20x10", "28x5", "28x5-roll"]),
    help="Groups × frames from the renderer, in place of FOLDER.",
)
@click.option(
    "--groups",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A CSV or XLSX file with the columns file and group.",
)
@click.option("--crop", type=click.IntRange(min=16), help="Keep a central square of this side.")
@click.option("--per-group", type=click.IntRange(min=2), help="Keep this many well-spaced frames.")
@click.option("--bright-is-near", is_flag=True, help="The depth files are brighter where nearer.")
@click.option(
    "--model",
    "names",
    multiple=True,
    help="A value of HAUSTRA_DEPTH_MODEL, in place of the present one. May be repeated.",
)
@click.option("--resnet/--no-resnet", default=True, help="Compare with ResNet-50 (the default).")
@click.option(
    "--cache",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Keep the networks' answers here for the next run. Guard them like the frames.",
)
@click.option(
    "--json",
    "json_path",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write the results to this file.",
)
@click.pass_obj
def depth_lines(
    settings: Settings,
    folder: Path | None,
    rendered: str | None,
    groups: Path | None,
    crop: int | None,
    per_group: int | None,
    bright_is_near: bool,
    names: tuple[str, ...],
    resnet: bool,
    cache: Path | None,
    json_path: Path | None,
) -> None:
    """Score search by depth lines on the grouped frames in FOLDER.

    A group is a sub-folder, or the rows of a CSV file that share a group. Each frame is a query
    against all the others.
    """
    from haustra_workers.evaluation.frame_sets import folder_set, rendered_set
    from haustra_workers.evaluation.groups import read_groups

    if folder and not rendered:
        grouped = read_groups(folder, groups)
        grouped = grouped.well_spaced(per_group) if per_group else grouped
        frames = folder_set(folder.resolve().name, grouped, crop, bright_is_near)
    elif rendered and not (folder or groups or crop or per_group or bright_is_near):
        frames = rendered_set(rendered)
    else:
        raise click.UsageError("Give either FOLDER, with the options for its files, or --rendered.")

    # These load torch, which takes seconds, so mistakes in the folder are told first.
    from haustra_workers.depth import load_estimator
    from haustra_workers.depth.cached import CachedEstimator
    from haustra_workers.evaluation.depth_lines import evaluate_depth_lines
    from haustra_workers.evaluation.report import print_report, write_json
    from haustra_workers.evaluation.resnet import ResNetFeatures

    estimators = {}
    for name in names or [settings.depth_model]:
        estimator = load_estimator(name, settings.models_dir)
        estimators[name] = CachedEstimator(estimator, cache) if cache else estimator
    baseline = ResNetFeatures(settings.models_dir, cache) if resnet else None
    report = evaluate_depth_lines(frames, estimators, baseline)
    print_report(report)
    if json_path:
        write_json(report, json_path)
