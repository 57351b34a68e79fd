"""DICOM and DICOMweb, beside Orthanc.

Haustra runs embedded with indexing paused. Orthanc is Debian's build with its default settings,
under which it syncs each file; Haustra also syncs the file's folder and its row. DCMTK's programs
are the clients, over loopback, and their start is part of each time. "As installed" leaves
Nagle's algorithm on in client and Orthanc, which holds Orthanc to a steady rate, so its longest
cases are left out. Everywhere else both run with `TCP_NODELAY=1`. The frames are rendered, at
1920×1080. The two servers take turns, and each figure is the median of up to five rounds.

The plain listener is pynetdicom's own server, set up for speed (`benchmarks/plain_listener.py`). It
stores through the same intake as Haustra's, so the two differ only in how they receive.

Queries ask for ten study-level keys, in archives with one small image to a study and two studies
to a patient. No query is asked twice, and both servers must give the same number of answers.
"""

import argparse
import hashlib
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from datetime import date, timedelta
from itertools import count, product
from pathlib import Path

import numpy as np
import requests
import sqlalchemy as sa
from pydicom import Dataset, uid

from benchmarks import cache
from benchmarks.report import say, seconds, table, track
from harness import dcmtk
from harness.deployment import Deployment
from harness.in_process import put
from harness.listening import register, storescp
from harness.objects import encoded, image, rendered
from harness.orthanc import Orthanc
from harness.processes import free_port, is_listening, wait_until
from haustra.db import schema
from haustra.settings import Settings
from haustra.synthetic.tower import tower_frame
from haustra_server.bootstrap import open_archive

NO_DELAY = {"TCP_NODELAY": "1"}
MOST_WITH_NAGLE = 100
RETURNED = """
    StudyInstanceUID StudyDate StudyTime AccessionNumber StudyID StudyDescription PatientID
    PatientName PatientBirthDate PatientSex
""".split()  # noqa: SIM905
STARTS = ["".join(letters) for letters in product("BDKLM", "AEIOU", "NRSTV")]
FIRST_DAY, DAYS = date(2016, 1, 1), 3650
# Each stands in a template's bytes for a number of as many digits.
EXAM, IMAGE = "7000001", "7000002"
EXAMS = count(1_000_000)


class Node:
    """One of the two servers, as its clients see it."""

    def __init__(self, server, environment=NO_DELAY):
        ours = isinstance(server, Deployment)
        self.http = server.http if ours else requests.Session()
        self.root = f"{server.url}/dicom-web"
        self._called = "-aec", "HAUSTRA" if ours else server.ae_title, "127.0.0.1"
        self._port, self._environment = server.dicom_port, environment

    def start(self, program, *options, files=()):
        command = [dcmtk.PROGRAMS / program, *options, "-aet", "PACS", *self._called, self._port]
        return subprocess.Popen(
            [*map(str, [*command, *files])],
            env=self._environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def run(self, *command, **options):
        return finish(self.start(*command, **options))

    def store(self, files, associations):
        shares = (files[first::associations] for first in range(associations))
        for client in [self.start("storescu", "-R", "-xy", files=share) for share in shares]:
            finish(client)

    def get(self, path, accept="application/dicom+json"):
        url, headers = f"{self.root}{path}", {"Accept": accept}
        with self.http.get(url, headers=headers, stream=True) as answer:
            answer.raise_for_status()
            return b"".join(answer.iter_content(1 << 20))

    def count_images(self, study_uid):
        [study] = json.loads(self.get(f"/studies?StudyInstanceUID={study_uid}"))
        return study["00201208"]["Value"][0]


class PlainNode(Node):
    """The plain listener, in a process of its own. It only stores."""

    def __init__(self, stack, data):
        self._called, self._port = ("-aec", "HAUSTRA", "127.0.0.1"), free_port()
        self._environment = NO_DELAY
        self._archive = open_archive(Settings(data=data))
        command = [sys.executable, "-m", "benchmarks.plain_listener", data, str(self._port)]
        stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        wait_until(lambda: is_listening(self._port), "the plain listener is up")

    def count_images(self, study_uid):
        images = schema.instances.join(schema.series).join(schema.studies)
        counted = sa.select(sa.func.count()).select_from(images)
        with self._archive.database.read() as connection:
            return connection.scalar(counted.where(schema.studies.c.uid == study_uid))


def finish(client):
    log = client.communicate()[0].decode(errors="replace")
    assert client.returncode == 0 and "E: " not in log, log[-2000:]
    return log


def haustra(stack, folder, **settings):
    folder.mkdir(exist_ok=True)
    server = Deployment(folder, **settings)
    stack.callback(server.stop)
    register(server.start(worker=False).archive, "PACS")
    [listener] = server.listening_on(server.dicom_port)
    wait_until(lambda: any("numba" in m.path for m in listener.memory_maps()), "it warms up")
    wait_until(lambda: listener.cpu_percent(0.5) < 5, "the listener has loaded its search code")
    return server


def orthanc(stack, folder, environment=NO_DELAY):
    return stack.enter_context(closing(Orthanc(folder, dicomweb=True, environment=environment)))


def template(picture, **elements):
    uids = {"StudyInstanceUID": f"2.25.{EXAM}", "SeriesInstanceUID": f"2.25.{EXAM}.1"}
    return image(picture, SOPInstanceUID=f"2.25.{EXAM}.1.{IMAGE}", **uids, **elements)


def hd_templates():
    frame, tissue = tower_frame(rendered(0, size=384), 0, ["FAMILY GIVEN"], 1920, 1080)
    grain = np.random.default_rng(0).normal(0, 2, tissue.shape) * tissue
    frame = np.clip(frame + grain[..., None], 0, 255).astype(np.uint8)
    jpeg, plain = (template(frame, PatientID=f"P{EXAM}") for _ in range(2))
    plain.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    del plain.PixelData
    plain.set_pixel_data(frame, "RGB", 8, generate_instance_uid=False)
    return {"JPEG": encoded(jpeg), "Uncompressed": encoded(plain)}


def new_exam(folder, data, images):
    """Its Study Instance UID, and its files, which take the place of the last exam's."""
    exam, files = str(next(EXAMS)), [folder / f"{number}.dcm" for number in range(images)]
    head, pixels = data[:4096].replace(EXAM.encode(), exam.encode()), data[4096:]
    for number, file in enumerate(files, 1_000_000):
        with file.open("wb") as written:
            written.writelines([head.replace(IMAGE.encode(), b"%d" % number), pixels])
            os.fsync(written.fileno())
    return f"2.25.{exam}", files


def compared(ours, theirs, unit):
    """Cells for two times in seconds: each in `unit`, and how many times as fast Haustra is."""
    return f"{unit(ours):.0f}", f"{unit(theirs):.0f}", f"{theirs / ours:.1f}×"


def medians(rounds):
    return map(statistics.median, zip(*rounds, strict=True))


def store_rate(folder, data, images, associations, nodes, rounds):
    times = []
    for _ in range(rounds):
        study_uid, files = new_exam(folder, data, images)
        times.append([seconds(node.store, files, associations) for node in nodes])
        assert all(node.count_images(study_uid) == images for node in nodes)
    return compared(*medians(times), lambda took: images / took)


def storing(folder, templates, prompt, installed, scale):
    rows = []
    for (kind, data), usual in zip(templates.items(), (80, 16), strict=True):
        for images in usual, round(scale * usual):
            rounds = min(5, max(1, (400 << 20) // (len(data) * images)))
            for associations in 1, 8:
                say(f"C-STORE of {images} {kind} on {associations}")
                case = folder, data, images, associations
                cells = store_rate(*case, prompt, rounds)
                brief = images <= MOST_WITH_NAGLE * associations and len(data) * images < 200 << 20
                stock = store_rate(*case, installed, 1) if brief else [""] * 3
                rows.append(
                    [f"{kind}, {len(data) // 1000} KB", images, associations, *cells, *stock]
                )
    rates = ["Haustra", "Orthanc", "Ratio"]
    print("C-STORE, in images a second.\n")
    table(
        ["Frames", "Images", "Associations", *rates, *(f"{r}, as installed" for r in rates)], rows
    )


def retrieving(folder, data, nodes, sizes):
    rows = []
    for images in sizes:
        say(f"Retrieving {images}")
        study_uid, files = new_exam(folder, data, images)
        for node in nodes:
            node.store(files, 1)
        for name, fetch in RETRIEVALS.items():
            rounds = range(1 if name == "C-GET" else 3)  # Orthanc needs 50 ms an image for it.
            times = [[seconds(fetch, node, study_uid, images) for node in nodes] for _ in rounds]
            rows.append([name, images, *compared(*medians(times), lambda took: 1000 * took)])
    print("One exam of JPEG frames, as stored, in milliseconds.\n")
    table(["Retrieval", "Images", "Haustra", "Orthanc", "Ratio"], rows)


def study_keys(study_uid):
    return "-v", "-S", "-k", "QueryRetrieveLevel=STUDY", "-k", f"StudyInstanceUID={study_uid}"


def move(node, study_uid, _images):
    log = node.run("movescu", *study_keys(study_uid), "-aem", "SINK")
    assert "Final Move Response (Success)" in log, log


def get(node, study_uid, images):
    log = node.run("getscu", *study_keys(study_uid), "+xy", "--ignore")
    assert f"Completed Suboperations : {images}\n" in log, log


def wado(node, study_uid, images):
    stored = 'multipart/related; type="application/dicom"; transfer-syntax=*'
    assert node.get(f"/studies/{study_uid}", stored).count(bytes(128) + b"DICM") == images


RETRIEVALS = {"C-MOVE": move, "C-GET": get, "WADO-RS": wado}


def family_name(patient):
    letters = random.Random(patient)
    return "".join([letters.choice(STARTS), *letters.choices("AEIOURSTN", k=5)])


def small_study(dataset, number):
    patient = number // 2
    dataset.PatientID, dataset.PatientName = f"P{patient}", f"{family_name(patient)}^GIVEN"
    dataset.StudyDate = f"{FIRST_DAY + timedelta(random.Random(number).randrange(DAYS)):%Y%m%d}"
    dataset.AccessionNumber, dataset.StudyID = f"A{number}", str(number)
    return encoded(dataset).replace(EXAM.encode(), b"%d" % (1_000_000 + number))


def filled(studies):
    """The cache's folders of Haustra and of Orthanc, each holding the same studies."""
    layout = hashlib.sha256(repr(schema.metadata.sorted_tables).encode()).hexdigest()[:8]
    ours, theirs = (cache.folder(f"pacs/{name}-{studies}") for name in (layout, "orthanc"))
    described = {"StudyTime": "0930", "StudyDescription": "Colonoscopy", "PatientSex": "F"}
    dataset = template(rendered(0)[:32, :32], PatientBirthDate="19500102", **described)
    for folder in ours, theirs:
        if (done := folder / "filled").exists():
            continue
        shutil.rmtree(folder)
        objects = (small_study(dataset, n) for n in track(range(studies), f"Filling {folder.name}"))
        if folder is ours:
            archive = open_archive(Settings(data=folder / "data"))
            for data in objects:
                put(archive, data)
        else:
            with closing(Orthanc(folder, SyncStorageArea=False)) as server:
                for data in objects:
                    server.put(data)
        done.touch()
    return ours, theirs


def questions(studies):
    """By name, how many to ask in a round, and the n-th one's key and value."""

    def days(span, n):
        first = FIRST_DAY + timedelta(7 * n)
        return "StudyDate", f"{first:%Y%m%d}-{first + timedelta(span - 1):%Y%m%d}"

    return {
        "Patient ID": (20, lambda n: ("PatientID", f"P{37 * n % (studies // 2)}")),
        "Start of a name": (5, lambda n: ("PatientName", f"{STARTS[n]}*")),
        "One week": (10, lambda n: days(7, n)),
        "One year": (1, lambda n: days(365, n)),
    }


def query_files(folder, asked):
    files = [folder / f"query-{number}.dcm" for number in range(len(asked))]
    for file, (keyword, value) in zip(files, asked, strict=True):
        query = Dataset()
        query.update(dict.fromkeys(RETURNED, "") | {"QueryRetrieveLevel": "STUDY", keyword: value})
        query.save_as(file, implicit_vr=True, little_endian=True)
    return files


def querying(folder, nodes, studies):
    def find(node, _asked, files):
        return node.run("findscu", "-v", "-S", "--hide-responses", files=files).count("(Pending")

    def qido(node, asked, _files):
        # Not as `params`, since Orthanc finds nothing for an asterisk that is percent-encoded.
        return sum(node.get(f"/studies?{k}={v}").count(b'"0020000D"') for k, v in asked)

    for name, (at_once, question) in questions(studies).items():
        numbers = count()
        for interface, ask in ("C-FIND", find), ("QIDO-RS", qido):
            say(f"{interface}, {name}, among {studies}")
            times, answers = [], []
            for _ in range(3):
                asked = [question(next(numbers)) for _ in range(at_once)]
                given, found = (asked, query_files(folder, asked)), []
                times.append([seconds(answered, found, ask, node, *given) for node in nodes])
                assert found[0] == found[1], f"{name}: {found} answers"
                answers.append(found[0] / at_once)
            each = (f"{1000 * took / at_once:.1f}" for took in medians(times))
            ratio = compared(*medians(times), float)[-1]
            yield [interface, name, studies, round(statistics.mean(answers)), *each, ratio]


def answered(found, ask, *arguments):
    found.append(ask(*arguments))


def transfers(folder, scale):
    with ExitStack() as stack:
        ours, theirs = haustra(stack, folder / "haustra"), orthanc(stack, folder / "orthanc")
        installed = Node(ours, {}), Node(orthanc(stack, folder / "installed", {}), {})
        sink = stack.enter_context(storescp(folder / "sink", "--ignore", "+xa"))
        register(ours.archive, "SINK", sink)
        for ae_title in "SINK", "PACS":
            theirs.know(ae_title, sink)
        templates, prompt = hd_templates(), (Node(ours), Node(theirs))
        storing(folder, templates, prompt, installed, scale)
        retrieving(folder, templates["JPEG"], prompt, (40, round(scale * 40)))


def listeners(folder, rounds):
    rows = []
    with ExitStack() as stack:
        nodes = Node(haustra(stack, folder / "own")), PlainNode(stack, folder / "plain")
        for (kind, data), images in zip(hd_templates().items(), (80, 16), strict=True):
            store_rate(folder, data, 2, 1, nodes, 1)  # The first object loads code.
            for associations in 1, 8:
                say(f"C-STORE of {images} {kind} on {associations}")
                cells = store_rate(folder, data, images, associations, nodes, rounds)
                rows.append([f"{kind}, {len(data) // 1000} KB", images, associations, *cells])
    print("C-STORE beside the plain listener, in images a second.\n")
    table(["Frames", "Images", "Associations", "Haustra", "Plain listener", "Ratio"], rows)


def queries(folder, sizes):
    rows = []
    for studies in sizes:
        ours, theirs = filled(studies)
        with ExitStack() as stack:
            servers = (
                haustra(stack, folder / f"{studies}", data=ours / "data"),
                orthanc(stack, theirs),
            )
            servers[1].know("PACS", servers[0].dicom_port)
            rows += querying(folder, [*map(Node, servers)], studies)
    print("Study-level queries, in milliseconds each.\n")
    table(["Interface", "Query", "Studies", "Answers", "Haustra", "Orthanc", "Ratio"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    parser.add_argument("--only", choices=["transfers", "listeners", "queries"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=cache.folder("pacs")) as folder:
        if options.only in (None, "transfers"):
            transfers(Path(folder), 0.5 if options.quick else 10)
        if options.only in (None, "listeners"):
            listeners(Path(folder), 1 if options.quick else 5)
        if options.only in (None, "queries"):
            queries(Path(folder), [100] if options.quick else [1000, 10_000])


if __name__ == "__main__":
    main()
