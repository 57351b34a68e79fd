"""Orthanc as the PACS of an archive in the test's process."""

import subprocess
from contextlib import closing, contextmanager
from io import BytesIO

from click.testing import CliRunner
from pydicom import dcmread

from harness.lesions import GREY
from harness.listening import register
from harness.objects import encoded, image
from harness.orthanc import Orthanc
from harness.processes import free_port
from haustra.archive import Archive
from haustra.db import schema
from haustra.pacs import outbox
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_server.cli import main
from haustra_server.pacs.runner import attempt

_PROMPT = {"TCP_NODELAY": "1"}


class Pacs(Orthanc):
    def __init__(self, folder, **configuration):
        quick = {"SyncStorageArea": False, "DicomAssociationCloseDelay": 0}
        super().__init__(folder, environment=_PROMPT, **quick | configuration)

    def hold(self, *datasets):
        for dataset in datasets:
            self.put(encoded(dataset))

    def objects(self, **query):
        found = self.ask("POST", "/tools/find", json={"Level": "Instance", "Query": query}).json()
        return [dcmread(BytesIO(self.ask("GET", f"/instances/{i}/file").content)) for i in found]

    def meet(self, archive, issuer=""):
        """Register each with the other."""
        register(archive, self.ae_title, self.dicom_port, issuer=issuer)
        self.know(archive.settings.ae_title, archive.settings.dicom_port)

    def supplying(self, folder):
        """For a fixture: a new archive that takes its priors from here."""
        with new_archive(folder, priors_from=self.ae_title) as archive:
            self.meet(archive, issuer="NORTH")
            yield archive


def started(tmp_path_factory, **configuration):
    return closing(Pacs(tmp_path_factory.mktemp("orthanc"), **configuration))


@contextmanager
def new_archive(folder, **settings):
    places = {"data": folder / "data", "index_dir": folder / "index", "dicom_port": free_port()}
    archive = open_archive(Settings(**places | settings))
    yield archive
    archive.database.engine.dispose()


def with_settings(archive, **settings):
    return Archive(archive.settings.model_copy(update=settings))


def exam(name, day, count=1, picture=GREY, **elements):
    """The objects of an exam. Its name is its accession number, and by default its patient's ID."""
    given = {"PatientID": name, "AccessionNumber": name, "StudyDate": day, "StudyTime": "0930"}
    return [image(picture, name, number + 1, **given | elements) for number in range(count)]


def command(archive, *arguments):
    """`haustra`, for an embedded archive."""
    settings = archive.settings
    variables = {"HAUSTRA_DATA": str(settings.data), "HAUSTRA_INDEX_DIR": str(settings.index_dir)}
    return CliRunner().invoke(main, [*map(str, arguments)], env=variables, catch_exceptions=False)


def run_errands(archive):
    """Try each unfinished errand once, and return them all, the first asked first."""
    with archive.database.write() as connection:
        waiting = schema.errands.c.state == "waiting"
        connection.execute(schema.errands.update().where(waiting).values(due_at=0))
    for errand in all_errands(archive):
        if claim := outbox.claim(archive.database, (), 600, errand.id):
            attempt(archive, claim)
    return all_errands(archive)


def all_errands(archive):
    with archive.database.read() as connection:
        return sorted(outbox.list_errands(connection, limit=1000), key=lambda one: one.id)


def stored(archive, column=schema.instances.c.uid):
    with archive.database.read() as connection:
        return sorted(connection.scalars(column.table.select().with_only_columns(column)))


def uids(*exams):
    return sorted(dataset.SOPInstanceUID for datasets in exams for dataset in datasets)


def errors_of(dataset, folder):
    """What dciodvfy finds wrong."""
    dataset.save_as(path := folder / "checked.dcm")
    said = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
    lines = (said.stdout + said.stderr).splitlines()
    assert {"SCImage", "KeyObjectSelectionDocument"} & {*lines}, lines
    return [line for line in lines if "Error" in line]
