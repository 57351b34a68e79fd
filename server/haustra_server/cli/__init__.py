"""The `haustra` command."""

import os
import pkgutil
from typing import Any

import click
from pydantic import ValidationError

from haustra.errors import HaustraError, explain
from haustra.logs import configure_logging
from haustra.settings import Settings

_COMMANDS = {
    "audit": "audit:audit",
    "backup": "backups:backup",
    "demo": "demo:demo",
    "doctor": "doctor:doctor",
    "errands": "sending:list_errands",
    "evaluate": "evaluate:evaluate",
    "exam": "patients:exam",
    "export": "exporting:export_command",
    "import": "importing:import_files",
    "index": "indexing:index",
    "models": "models:models",
    "opt-out": "opt_outs:opt_out",
    "move-to-postgresql": "backups:move_to_postgresql",
    "pathology": "pathology:pathology",
    "patient": "patients:patient",
    "peer": "peers:peer",
    "project": "exporting:project",
    "probe": "probe:probe",
    "pull": "pulling:pull",
    "reindex": "indexing:reindex",
    "rejection": "rejections:rejection",
    "restore": "backups:restore",
    "retention": "retention:retention",
    "retry": "indexing:retry",
    "search": "search:search_command",
    "send": "sending:send",
    "serve": "serving:serve",
    "status": "indexing:status",
    "token": "accounts:token",
    "train": "train:train",
    "user": "accounts:user",
    "verify": "verifying:verify",
    "worker": "serving:worker",
}


class _Haustra(click.Group):
    """Imports only the command that is run, and reports errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        place = _COMMANDS.get(cmd_name)
        return pkgutil.resolve_name(f"{__name__}.{place}") if place else None

    def invoke(self, ctx: click.Context) -> Any:
        # Before NumPy loads. Searches multiply small matrices, on which more threads only spin.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        try:
            return super().invoke(ctx)
        except ValidationError as error:
            raise click.ClickException(f"A setting is wrong. {explain(error)}") from None
        except BrokenPipeError:
            raise
        except (HaustraError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Haustra)
@click.version_option(package_name="haustra")
@click.pass_context
def main(context: click.Context) -> None:
    """Find similar prior cases among endoscopy frames. Settings are HAUSTRA_… variables."""
    os.umask(0o077)
    context.obj = Settings()
    configure_logging(context.obj)
