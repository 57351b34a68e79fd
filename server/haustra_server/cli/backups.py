"""`haustra backup`, `restore` and `move-to-postgresql`."""

from pathlib import Path

import click

from haustra.audit.audit_log import command_line
from haustra.settings import Settings
from haustra_server.backup.folder import Manifest
from haustra_server.backup.taking import take_backup
from haustra_server.bootstrap import open_existing
from haustra_server.cli.verifying import tracked

_folder = click.argument("folder", type=click.Path(file_okay=False, path_type=Path))


@click.command()
@_folder
@click.option(
    "--recheck",
    is_flag=True,
    help="Check the files already in the backup, and replace damaged ones.",
)
@click.pass_obj
def backup(settings: Settings, folder: Path, recheck: bool) -> None:
    """Make a backup in FOLDER, or bring it up to date. The server may be running."""
    archive = open_existing(settings)
    taken = take_backup(archive, command_line(), folder.absolute(), recheck=recheck, track=tracked)
    click.echo(
        f"The backup holds {_summary(taken.manifest)}. "
        f"Copied {taken.copied:,}, and removed {taken.removed:,}."
    )
    troubles = []
    if taken.lacking:
        troubles.append(
            f"It lacks {len(taken.lacking):,} of them, which are missing or damaged in the archive."
        )
    if taken.only_copies:
        troubles.append(
            f"It has the only copy of {taken.only_copies:,} of them. The data folder has lost "
            "those, perhaps by being rolled back."
        )
    if troubles:
        raise click.ClickException(f"{' '.join(troubles)} Run `haustra verify`")


@click.command()
@_folder
@click.option(
    "--keep-files",
    is_flag=True,
    help="Restore only the database, and keep the files in the data folder.",
)
@click.option(
    "--allow-damage",
    is_flag=True,
    help="Restore the rest, even if files of the backup are missing or damaged.",
)
@click.pass_obj
def restore(settings: Settings, folder: Path, keep_files: bool, allow_damage: bool) -> None:
    """Restore the backup in FOLDER into an empty archive."""
    from haustra_server.backup import restoring

    done = restoring.restore(
        settings,
        command_line(),
        folder,
        keep_files=keep_files,
        allow_damage=allow_damage,
        track=tracked,
    )
    click.echo(f"Restored {_summary(done.manifest)}.")
    click.echo("Repeat any deletion, opt-out or revocation that was made after that time.")
    if done.later:
        objects = settings.data / "objects"
        click.echo(f"{done.later:,} files came later. `haustra import {objects}` takes them in.")
    if done.lacking:
        raise click.ClickException(
            f"{len(done.lacking):,} files are lacking. `haustra verify` lists them"
        )


@click.command()
@click.pass_obj
def move_to_postgresql(settings: Settings) -> None:
    """Move the embedded database to PostgreSQL.

    HAUSTRA_DATABASE_URL must name an empty database.
    """
    from haustra_server.backup import restoring

    restoring.move_to_postgresql(settings, command_line())
    click.echo("Moved. Keep the two URLs set, and start `haustra serve` and `haustra worker`.")


def _summary(manifest: Manifest) -> str:
    moment = f"{manifest.taken_at.astimezone():%Y-%m-%d %H:%M:%S %Z}"
    return f"{manifest.files:,} files ({manifest.bytes / 1e9:,.2f} GB), as of {moment}"
