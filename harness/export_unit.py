"""A small archive whose exports are driven through the API."""

from io import BytesIO
from zipfile import ZipFile

import sqlalchemy as sa
from pyarrow import parquet

from harness.exporting import PROJECT, add_project, fill, patient_in, work_next
from harness.objects import image
from harness.web import TESTER
from haustra import accounts
from haustra.accounts import Role
from haustra.db.schema import export_exams, export_frames
from haustra.export import projects
from haustra_server.web_app import create_app

API = "/api/v1"
ZED = {
    "PatientName": "Quixley^Zed",
    "PatientID": patient_in("train"),
    "PatientBirthDate": "19551112",
    "StudyDate": "20230917",
    "AccessionNumber": "ACC-Quixley",
    "Manufacturer": "Quixley",
}


class Unit:
    """Two frames of Zed and one of another patient, with a researcher's and an admin's client."""

    app = None
    """Shared, since making its routes takes longer than most of these tests."""

    def __init__(self, archive):
        Unit.app = Unit.app or create_app(archive)
        self.archive = self.app.extensions["archive"] = archive
        self.zed = image(0, "zed", 1, **ZED)
        other = image(2, "other", PatientID=patient_in("train", 1), StudyDate="20210101")
        fill(archive, self.zed, image(1, "zed", 2, **ZED), other)
        self.researcher, self.admin = self.client(Role.RESEARCHER), self.client(Role.ADMIN, "al")
        add_project(archive)
        projects.give(archive.database, TESTER, PROJECT, "t")

    def client(self, role, name="t"):
        _, token = accounts.create_api_token(self.archive.database, TESTER, name, role, None)
        client = self.app.test_client()
        client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {token}"
        return client

    def start(self):
        answer = self.researcher.post(f"{API}/exports", json={"project": PROJECT})
        assert answer.status_code == 202, answer.text
        return answer.location

    def in_review(self):
        address = self.start()
        work_next(self.archive)
        return address

    def release(self, address):
        answer = self.admin.post(f"{address}/release")
        assert answer.status_code == 200, answer.text
        return answer.json["state"]

    def finished(self):
        address = self.in_review()
        self.release(address)
        return address

    def state(self, address):
        return self.researcher.get(address).json["state"]

    def manifest(self, address):
        bundle = ZipFile(BytesIO(self.researcher.get(f"{address}/download").data))
        return parquet.read_table(BytesIO(bundle.read("manifest.parquet"))).to_pylist()

    def opt_out(self, identifier=ZED["PatientID"]):
        return self.admin.post(f"{API}/opt-outs", json={"patient_id": identifier}).json["recorded"]

    def count(self):
        return self.researcher.post(f"{API}/exports/count").json["frames"]

    def is_cleared(self):
        with self.archive.database.read() as connection:
            left = [connection.scalar(sa.select(t.c.id)) for t in (export_exams, export_frames)]
        return not any(left) and not list(self.archive.settings.data.glob("exports/*"))
