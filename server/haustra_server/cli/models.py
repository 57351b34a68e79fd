"""`haustra models`."""

from pathlib import Path

import click

from haustra.settings import Settings


@click.group()
def models() -> None:
    """Manage the published weights that networks need."""


@models.command()
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--model",
    "names",
    multiple=True,
    help="A value of HAUSTRA_DEPTH_MODEL, in place of the present one. May be repeated.",
)
@click.option("--evaluation", is_flag=True, help="Also the baselines of `haustra evaluate`.")
@click.pass_obj
def fetch(
    settings: Settings, folder: Path | None, names: tuple[str, ...], evaluation: bool
) -> None:
    """Download weights now, so that Haustra needs no internet later.

    Copy FOLDER to the other machine and set HAUSTRA_MODELS_DIR to it there. Without FOLDER, the
    weights go where this machine looks for them.
    """
    from haustra_workers.depth import hub_model
    from haustra_workers.depth.hub import DINOV2, RESNET, model_folder

    wanted = [hub_model(name) for name in names or [settings.depth_model]]
    wanted.append(DINOV2)  # An export needs it, whatever estimates depth.
    for model in dict.fromkeys([*wanted, RESNET] if evaluation else wanted):
        if model:
            click.echo(f"{model.name}: {model_folder(model, folder or settings.models_dir)}")
