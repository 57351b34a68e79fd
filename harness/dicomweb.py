"""The DICOMweb service of an archive in this process, and a client for it."""

from email import message_from_bytes
from io import BytesIO

from dicomweb_client import DICOMwebClient
from pydicom import dcmread, uid

from harness import web
from harness.in_process import put
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_server.web_app import create_app

DICOM, OCTETS = "application/dicom", "application/octet-stream"
PLAIN = uid.ExplicitVRLittleEndian


class Service:
    def __init__(self, archive, app, url):
        self.app = app
        self.archive, self.url, self.token = archive, f"{url}/dicom-web", web.bearer(archive)
        self.client = DICOMwebClient(self.url, headers=self.token, timeout=240)

    def ask(self, path, accept="*/*", method="GET", headers=(), **more):
        headers = self.token | {"Accept": accept} | dict(headers)
        return self.app.test_client().open(
            f"/dicom-web{path}", method=method, headers=headers, **more
        )

    def stow(self, *bodies, path="/studies", end=b"--b--"):
        body = b"".join(b"--b\r\nContent-Type: application/dicom\r\n\r\n%b\r\n" % b for b in bodies)
        kind = f"multipart/related; type={DICOM}; boundary=b"
        return self.ask(path, method="POST", data=body + end, content_type=kind)

    def put(self, dataset):
        put(self.archive, dataset)
        dataset = dcmread(BytesIO(dataset)) if isinstance(dataset, bytes) else dataset
        return dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.SOPInstanceUID


def address(uids, more=""):
    return "".join(map("/{}/{}".format, ["studies", "series", "instances"], uids)) + more


def parts(answer):
    assert answer.status_code == 200, answer.text
    message = message_from_bytes(
        f"Content-Type: {answer.content_type}\r\n\r\n".encode() + answer.data
    )
    return [(part["Content-Type"], part.get_payload(decode=True)) for part in message.get_payload()]


def serve(folder, **settings):
    archive = open_archive(Settings(data=folder, **settings))
    with web.served(app := create_app(archive)) as url:
        yield Service(archive, app, url)
    archive.database.engine.dispose()
