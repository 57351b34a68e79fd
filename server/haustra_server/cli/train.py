"""`haustra train`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from haustra.settings import Settings


@click.command()
@click.argument("network", type=click.Choice(["haustra", "pix2pix", "densenet"]))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Colour and depth pairs (UCL or SimCol layout), in place of rendered frames.",
)
@click.option("--bright-is-near", is_flag=True, help="The depth files are brighter where nearer.")
@click.option("--frames", type=int, help="How many to render, or the most to take from --data.")
@click.option("--size", type=int, help="The side of the square frames, in pixels.")
@click.option("--steps", type=int, help="How many batches to learn from.")
@click.option("--batch", type=int, help="Frames in each batch.")
@click.option("--seed", type=int, help="Decides the frames, the first weights and the order.")
@click.option(
    "--checkpoint-seconds",
    type=click.FloatRange(min=0),
    default=120,
    show_default=True,
    help="How much work an interruption may lose.",
)
@click.pass_obj
def train(
    settings: Settings, /, network: str, folder: Path, checkpoint_seconds: float, **options: Any
) -> None:
    """Train a depth network in FOLDER. It prints the path of the weights.

    Run the same command again to resume. To use the weights, set HAUSTRA_DEPTH_MODEL to the path.
    """
    from haustra_workers.training import loop, recipe_for
    from haustra_workers.training.plan import MAX_FRAMES

    if options["bright_is_near"] and not options["data"]:
        raise click.UsageError("--bright-is-near describes the files in --data.")
    recipe = recipe_for(network)
    plan = (
        replace(recipe.default_plan, frames=MAX_FRAMES) if options["data"] else recipe.default_plan
    )
    plan = replace(plan, **{name: value for name, value in options.items() if value is not None})
    click.echo(loop.train(recipe, plan, folder, settings.models_dir, checkpoint_seconds))
