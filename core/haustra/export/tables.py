"""A data set's tables and arrays, written a few rows at a time.

No cell holds typed text, and each ID starts with a letter, so a spreadsheet takes none for a
formula or a number.
"""

from collections.abc import Mapping
from csv import writer as csv_writer
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import DTypeLike, NDArray

_ROWS_AT_ONCE = 2000
_TEXT, _WHOLE, _REAL = pa.string(), pa.int32(), pa.float32()

Columns = dict[str, tuple[Any, str]]
"""By name: the type, and the meaning that the data card gives."""

_FINDINGS: Columns = {
    "segment": (_TEXT, "The lesion's segment of the bowel"),
    "paris": (_TEXT, "Its Paris class"),
    "histology": (_TEXT, "The category of this exam's own specimen"),
    "size_mm": (_REAL, "Its size as the clinician gave it, where that was one length"),
}
_KEYS: Columns = {
    "frame_id": (_TEXT, "The frame's pseudonym"),
    "patient_id": (_TEXT, "The patient's pseudonym"),
    "exam_id": (_TEXT, "The exam's pseudonym"),
    "split": (_TEXT, "train, validation or test"),
}
MANIFEST: Columns = {
    "row": (_WHOLE, "The frame's row in the arrays under features/, from 0"),
    **_KEYS,
    "image": (_TEXT, "The path of the picture"),
    "mask": (_TEXT, "The path of its mask"),
    "depth": (_TEXT, "The path of its depth map"),
    "dicom": (_TEXT, "The path of its DICOM object, if those were asked for"),
    "width": (_WHOLE, "Of all three pictures, in pixels"),
    "height": (_WHOLE, "Likewise"),
    "date": (pa.date32(), "The exam's date, moved by the patient's secret shift"),
    "age": (_WHOLE, "In years at the exam. 90 stands for 90 or more"),
    "sex": (_TEXT, "M, F or O"),
    "position": (_WHOLE, "The frame's place among the cohort's frames of its exam, from 1"),
    "frame_number": (_WHOLE, "Its number in a video or a multi-frame object, from 1"),
    "device": (_TEXT, "The maker and model, where they are on a fixed list"),
    "device_id": (_TEXT, "A pseudonym of the maker and model, listed or not"),
    "procedure": (_TEXT, "upper or lower, where the header told"),
    "light": (_TEXT, "The light mode, judged from the picture"),
    "quality": (_REAL, "From 0 to 1. Below 0.5 a frame is blurred, dark or washed out"),
    "tissue_kept": (_REAL, "The share of the field of view that was not blanked"),
    "lesions": (_WHOLE, "How many are marked. The next four are filled only where it is one"),
    **_FINDINGS,
    **{
        f"{kind}_sha256": (_TEXT, f"The checksum of the {kind} file")
        for kind in ("image", "mask", "depth", "dicom")
    },
    "depth_model": (_TEXT, "The fingerprint of the weights and code behind depth and features"),
    "cleaning_model": (_TEXT, "The networks that cleaned the picture"),
    "haustra_version": (_TEXT, "The release that made the export"),
}
LESIONS: Columns = {
    **_KEYS,
    "lesion_id": (_TEXT, "Shared by the frames that show one lesion in one exam"),
    "site_id": (_TEXT, "Shared by the lesions that are one site, seen in several exams"),
    **_FINDINGS,
    "x": (_WHOLE, "The left of its box in the picture's pixels, if one was drawn"),
    "y": (_WHOLE, "The top of the box"),
    "width": (_WHOLE, "Of the box"),
    "height": (_WHOLE, "Of the box"),
}
LEFT_OUT: Columns = {
    "frame_id": _KEYS["frame_id"],
    "reason": (_TEXT, "Why it is not in the data set"),
    "duplicate_of": (_TEXT, "The frame of another split that it repeats"),
}
# Hugging Face's `imagefolder` turns the columns that are named so into pictures.
PICTURES = {"image": "file_name", "mask": "mask_file_name", "depth": "depth_file_name"}
METADATA: Columns = {PICTURES.get(name, name): column for name, column in MANIFEST.items()}


class Table:
    """One table as STEM.parquet, and unless told otherwise as STEM.csv too."""

    def __init__(self, stem: Path, columns: Columns, *, csv: bool = True) -> None:
        self._schema = pa.schema([(name, kind) for name, (kind, _) in columns.items()])
        self._rows: list[Mapping[str, Any]] = []
        self.paths = [stem.with_suffix(".parquet")]
        stem.parent.mkdir(parents=True, exist_ok=True)
        self._writers = [pyarrow.parquet.ParquetWriter(self.paths[0], self._schema)]
        if csv:
            self.paths.append(stem.with_suffix(".csv"))
            self._writers.append(pyarrow.csv.CSVWriter(str(self.paths[1]), self._schema))

    def add(self, row: Mapping[str, Any]) -> None:
        """Only the table's own columns are taken."""
        self._rows.append(row)
        if len(self._rows) == _ROWS_AT_ONCE:
            self._flush()

    def close(self) -> None:
        if self._rows:
            self._flush()
        for writer in self._writers:
            writer.close()

    def _flush(self) -> None:
        # From Python's own objects, Arrow would first import pandas, which takes 0.3 s.
        text, names = StringIO(), self._schema.names
        csv_writer(text).writerows([names, *(map(row.get, names) for row in self._rows)])
        kinds = pyarrow.csv.ConvertOptions(
            column_types=self._schema, null_values=[""], strings_can_be_null=True
        )
        rows = pyarrow.csv.read_csv(pa.py_buffer(text.getvalue().encode()), convert_options=kinds)
        self._rows = []
        for writer in self._writers:
            writer.write_table(rows)


class Array:
    """A .npy file that grows along its first axis. NumPy leaves room in the header for that."""

    def __init__(self, path: Path, dtype: DTypeLike, shape: tuple[int, ...]) -> None:
        path.parent.mkdir(exist_ok=True)
        self.paths, self.rows = [path], 0
        self._file, self._dtype, self._shape = path.open("wb"), np.dtype(dtype), shape
        self._write_header()

    def add(self, values: NDArray[Any]) -> None:
        """One row, or several."""
        rows = np.ascontiguousarray(values, self._dtype).reshape(-1, *self._shape)
        self._file.write(rows.tobytes())
        self.rows += len(rows)

    def close(self) -> None:
        with self._file:
            self._file.seek(0)
            self._write_header()

    def _write_header(self) -> None:
        shape = self.rows, *self._shape
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(self._file, header)
