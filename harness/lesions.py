"""Exams and lesions with no pixels worth looking at, and files as a lab sends them."""

import csv
from io import BytesIO, StringIO

import numpy as np
from openpyxl import Workbook

from harness.in_process import put
from harness.objects import image
from haustra import lesions
from haustra.catalog import lookup
from haustra.lesions import Findings, LesionFrame

GREY = np.full((48, 64, 3), 128, np.uint8)


def exam(archive, accession, patient="P7", date="20240115", **elements):
    """Store an exam of one frame, and return its instance."""
    given = {"AccessionNumber": accession, "PatientID": patient, "StudyDate": date, **elements}
    dataset = image(GREY, repr(given), **given)
    put(archive, dataset)
    return read(archive, lookup.find_instance, dataset.SOPInstanceUID)


def lesion(archive, instance, **findings):
    frames = [LesionFrame(instance.sop_instance_uid)]
    return write(archive, lesions.create_lesion, instance.exam_id, Findings(**findings), frames)


def read(archive, function, *arguments, **options):
    with archive.database.read() as connection:
        return function(connection, *arguments, **options)


def write(archive, function, *arguments):
    with archive.database.write() as connection:
        return function(connection, *arguments)


def as_csv(rows, encoding="utf-8", **dialect):
    text = StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue().encode(encoding)


def as_xlsx(rows, edit=lambda book: None):
    book, file = Workbook(), BytesIO()
    for row in rows:
        book.active.append(row)
    edit(book)
    book.save(file)
    return file.getvalue()
