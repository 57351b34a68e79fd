"""`haustra doctor`."""

from collections.abc import Iterator

import click

from haustra.archive import Archive
from haustra.errors import HaustraError
from haustra.jobs import feature_versions
from haustra.ops.doctor_checks import CheckResult, Level, fault
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_server.cli.tables import printable
from haustra_server.runtime import checks
from haustra_workers.model_checks import check_gpu, check_model

_COLOURS = {Level.OK: "green", Level.NOTE: "yellow", Level.FAULT: "red"}


class _Report:
    def __init__(self) -> None:
        self.faults = 0

    def add(self, topic: str, findings: Iterator[CheckResult]) -> bool:
        """Print a check's findings as they come. False if it could not go on."""
        try:
            for finding in findings:
                self._print(topic, finding)
        except (HaustraError, OSError) as error:
            self._print(topic, fault(str(error)))
            return False
        return True

    def _print(self, topic: str, finding: CheckResult) -> None:
        self.faults += finding.level is Level.FAULT
        level = click.style(f"{finding.level:5}", fg=_COLOURS[finding.level])
        click.echo(f"{level}  {topic:11}  {printable(finding.text)}")


@click.command()
@click.pass_obj
def doctor(settings: Settings) -> None:
    """Check this machine's installation.

    It says how to fix each fault. The exit status is 1 if it finds one.
    """
    report = _Report()
    report.add("Settings", checks.check_settings(settings))
    report.add("Server", checks.check_server(settings))
    report.add("Broker", checks.check_broker(settings))
    report.add("GPU", check_gpu())
    if report.add("Data folder", checks.check_folder(settings)) and report.add(
        "Database", _check_database(settings)
    ):
        archive = Archive(settings)
        with archive.database.read() as connection:
            current = feature_versions.all_versions(connection)
        report.add("Disk", checks.check_disks(archive))
        for version in current:
            report.add("Model", check_model(settings, version))
        report.add("Workers", checks.check_work(archive))
        report.add("Peers", checks.check_peers(archive))
    raise SystemExit(1 if report.faults else 0)


def _check_database(settings: Settings) -> Iterator[CheckResult]:
    yield from checks.check_database(open_archive(settings))
