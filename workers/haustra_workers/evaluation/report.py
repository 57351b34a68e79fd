"""An evaluation's results, for people as tables and for programs as JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable
from rich.text import Text

from haustra.errors import InvalidInputError
from haustra.file_store import written_atomically


@dataclass(frozen=True)
class Table:
    key: str
    """Its name in JSON."""
    title: str
    rows: Sequence[Mapping[str, str | float]]
    """Cells by heading. Rows have the same headings, and there is at least one."""


@dataclass(frozen=True)
class Report:
    about: Mapping[str, object]
    """What was measured, such as the data and the weights, in values that JSON can hold."""
    tables: Sequence[Table]


def print_report(report: Report) -> None:
    console = Console(highlight=False, markup=False)
    if not console.is_terminal:
        # A file or a pipe has no edge, and a cut figure is useless.
        console.width = 1000
    for name, value in report.about.items():
        console.print(f"{name}: {value}")
    for table in report.tables:
        columns = (
            Column(heading, justify="left" if isinstance(cell, str) else "right", overflow="fold")
            for heading, cell in table.rows[0].items()
        )
        drawn = RichTable(*columns, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
        for row in table.rows:
            drawn.add_row(*(_shown(row[heading]) for heading in table.rows[0]))
        console.print(Text(f"\n{table.title}", "bold"), drawn)


def write_json(report: Report, path: Path) -> None:
    content = {**report.about, "tables": {table.key: table.rows for table in report.tables}}
    try:
        with written_atomically(path) as partial:
            partial.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be written ({error.strerror}).") from error


def _shown(cell: str | float) -> str:
    return f"{cell:.3f}" if isinstance(cell, float) else str(cell)
