"""Patients, rejection notes and commands, for the tests of deleting, correcting and backing up."""

import os
from unittest import mock

import sqlalchemy as sa
from click.testing import CliRunner
from pydicom import Dataset, FileMetaDataset, uid

from harness.lesions import read
from harness.objects import image
from haustra.catalog import lookup
from haustra.db import schema
from haustra.ops.verify.verification import verify
from haustra_dicom.derived.imported_image import derived_uid
from haustra_server.cli import main

ANNA = {
    "PatientID": "MRN-481516",
    "PatientName": "Quillfeather^Anna",
    "PatientBirthDate": "19470311",
}
BRUNO = {
    "PatientID": "MRN-234200",
    "PatientName": "Oakhollow^Bruno",
    "PatientBirthDate": "19581127",
}


def still(patient, exam, number=1, site=0, date="20240115", **elements):
    """Its SOP Instance UID follows from the exam's name and its number."""
    given = {"SOPInstanceUID": derived_uid(exam, number), "StudyDate": date, **patient, **elements}
    return image(site, exam, number, **given)


def rejection_note(*images, code="113001", **elements):
    """A Key Object Selection in the first image's exam, as IHE RAD-66 has it."""

    def item(**values):
        made = Dataset()
        made.update(values)
        return made

    def reference(one):
        return [
            item(ReferencedSOPClassUID=one.SOPClassUID, ReferencedSOPInstanceUID=one.SOPInstanceUID)
        ]

    def evidence(one):
        series = item(SeriesInstanceUID=one.SeriesInstanceUID, ReferencedSOPSequence=reference(one))
        return item(StudyInstanceUID=one.StudyInstanceUID, ReferencedSeriesSequence=[series])

    named = [one.SOPInstanceUID for one in images]
    shared = "PatientID", "PatientName", "PatientBirthDate", "StudyInstanceUID"
    note = item(
        **{keyword: images[0].get(keyword) for keyword in shared},
        SOPClassUID=uid.KeyObjectSelectionDocumentStorage,
        SOPInstanceUID=derived_uid("note", code, *named),
        SeriesInstanceUID=derived_uid("notes", *named),
        Modality="KO",
        ConceptNameCodeSequence=[item(CodeValue=code, CodingSchemeDesignator="DCM")],
        CurrentRequestedProcedureEvidenceSequence=[*map(evidence, images)],
        ContentSequence=[
            item(ValueType="IMAGE", ReferencedSOPSequence=reference(i)) for i in images
        ],
    )
    note.update(elements)
    note.preamble, note.file_meta = bytes(128), FileMetaDataset()
    note.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return note


def entry(archive, dataset):
    return read(archive, lookup.find_instance, dataset.SOPInstanceUID)


def exam_of(archive, dataset):
    return read(archive, lookup.find_study, entry(archive, dataset).exam_id)


def stored_uids(archive):
    return {one.sop_instance_uid for one in read(archive, lookup.list_instances, limit=1000)}


def stored_files(folder):
    return {path.stem for path in (folder / "objects").glob("*/*")}


def all_rows(archive):
    with archive.database.read() as connection:
        return {
            table.name: [
                *map(tuple, connection.execute(sa.select(table).order_by(*table.primary_key)))
            ]
            for table in schema.metadata.sorted_tables
        }


def findings(archive):
    return verify(archive).findings


def haustra(settings, *arguments, status=0, input=None, **more):
    """Run a command in this process, and return what it printed."""
    named = {name: getattr(settings, name) for name in settings.model_fields_set} | more
    plain = {k: getattr(v, "get_secret_value", lambda v=v: v)() for k, v in named.items() if v}
    environment = {f"HAUSTRA_{name.upper()}": str(value) for name, value in plain.items()}
    umask = os.umask(0o022)
    try:
        with mock.patch("haustra_server.cli.configure_logging"):
            done = CliRunner().invoke(
                main, [*map(str, arguments)], input, environment, catch_exceptions=False
            )
    finally:
        os.umask(umask)
    assert done.exit_code == status, done.output
    return done.output
