"""Writing a data set, one frame at a time."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from haustra.export import tables
from haustra.export.contact_sheets import ContactSheets
from haustra.export.data_card import Card
from haustra.export.entries import Entry, Mark
from haustra.export.feature_arrays import FeatureArrays
from haustra.export.sinks import Sink
from haustra.export.staging import Stage
from haustra.export.tables import Table
from haustra.features.record import Features

_PATHS = {
    "image": "{split}/images/{frame_id}.png",
    "mask": "{split}/masks/{frame_id}.png",
    "depth": "{split}/depth/{frame_id}.png",
    "dicom": "dicom/{frame_id}.dcm",
}
_FINDINGS = "segment", "paris", "histology", "size_mm"


def write_data_set(sink: Sink, stage: Stage, entries: Iterable[Entry], card: Card) -> None:
    scratch = stage.attempt / "tables"
    with ExitStack() as opened:
        writer = _Writer(sink, scratch, card, opened)
        for entry in entries:
            if entry.left_out:
                writer.leave_out(entry)
            else:
                writer.add(entry, stage.values(entry.row), stage.files(entry.row))
        writer.sheets.flush()
    for path in sorted(path for path in scratch.rglob("*") if path.is_file()):
        sink.move_in(path.relative_to(scratch).as_posix(), path)
    sink.add("README.md", card.text().encode())
    sink.finish()


def write_left_out(stage: Stage, rows: Iterable[Mapping[str, Any]]) -> None:
    """Call it first, with rows in an order of their own: a neighbour would tell whose each is."""
    with closing(Table(stage.attempt / "tables" / "left_out", tables.LEFT_OUT)) as table:
        for row in rows:
            table.add(row)


class _Writer:
    def __init__(self, sink: Sink, scratch: Path, card: Card, opened: ExitStack) -> None:
        self._sink, self._scratch, self._card, self._opened = sink, scratch, card, opened
        self._manifest = self._table("manifest", tables.MANIFEST)
        self._lesions = self._table("lesions", tables.LESIONS)
        self._arrays = opened.enter_context(closing(FeatureArrays(scratch / "features")))
        # Hugging Face refuses a split with no rows, so each is begun by its first.
        self._metadata: dict[str, Table] = {}
        self._rows = 0
        self.sheets = ContactSheets(sink)

    def leave_out(self, entry: Entry) -> None:
        self._card.count(entry)

    def add(self, entry: Entry, values: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        facts, split = vars(entry.facts), entry.facts.split
        row: dict[str, Any] = (
            facts | self._card.versions | {"row": self._rows, "lesions": len(entry.marks)}
        )
        row |= {
            name: values[name] for name in ("width", "height", "light", "quality", "tissue_kept")
        }
        if len(entry.marks) == 1:
            row |= {name: getattr(entry.marks[0], name) for name in _FINDINGS}
        for kind, data in files.items():
            row[kind] = _PATHS[kind].format_map(facts)
            row[f"{kind}_sha256"] = self._sink.add(row[kind], data)
        self._manifest.add(row)
        if split not in self._metadata:
            self._metadata[split] = self._table(f"{split}/metadata", tables.METADATA, csv=False)
        pictures = {new: row[old].removeprefix(f"{split}/") for old, new in tables.PICTURES.items()}
        self._metadata[split].add(row | pictures)
        for mark in entry.marks:
            self._lesions.add(facts | vars(mark) | dict(_box(mark, values)))
        self._arrays.add(Features.from_row(values))
        self.sheets.add(entry.facts.frame_id, values["preview"])
        self._card.count(entry)
        self._rows += 1

    def _table(self, stem: str, columns: tables.Columns, *, csv: bool = True) -> Table:
        return self._opened.enter_context(closing(Table(self._scratch / stem, columns, csv=csv)))


def _box(mark: Mark, values: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    """The part of a lesion's box that lies in the picture, in the picture's pixels."""
    if mark.box is None:
        return
    x, y = mark.box[0] - values["left"], mark.box[1] - values["top"]
    right, bottom = min(x + mark.box[2], values["width"]), min(y + mark.box[3], values["height"])
    x, y = max(x, 0), max(y, 0)
    if right > x and bottom > y:
        yield from {"x": x, "y": y, "width": right - x, "height": bottom - y}.items()
