"""`haustra probe`."""

import click

from haustra.settings import Settings
from haustra_server.runtime.probes import probe_server, probe_worker

_PROBES = {"server": probe_server, "worker": probe_worker}


@click.command()
@click.argument("part", type=click.Choice(list(_PROBES)))
@click.pass_obj
def probe(settings: Settings, part: str) -> None:
    """Run a container's health check.

    The exit status is 0 if this host's server, or worker, is running.
    """
    _PROBES[part](settings)
