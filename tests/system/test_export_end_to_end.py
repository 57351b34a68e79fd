"""From a tower's objects with planted identifiers to a researcher's DataLoader and browser."""

import re
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from playwright.sync_api import expect
from pydicom import Dataset

from harness import ROOT
from harness.browser import chromium, log_in
from harness.clinic import mark
from harness.deployment import Deployment
from harness.exporting import PROJECT, add_project, contents, patient_in
from harness.objects import image
from harness.processes import wait_until
from harness.web import PASSWORD, add_user
from haustra.accounts import Role
from haustra.features.image_files import encode_jpeg
from haustra_workers.datasets import colour_files, read_colour

NAME, ID, BORN = "Quixley", patient_in("train"), "19551112"
WORDS = f"{NAME} {ID} {BORN}"
WCAG_AA = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa", "best-practice"]
PANEL = 200
PAGE = ROOT / "docs/researcher/exports.md"

expect.set_options(timeout=120_000)


def planted(picture, exam, number, patient_id):
    """An object with the identifiers in a side panel, in its JPEG and all over its header."""
    rgb = np.pad(picture, [(0, 0), (PANEL, 0), (0, 0)])
    for line, text in enumerate([NAME, ID, "12/11/1955"], 2):
        cv2.putText(rgb, text, (10, 30 * line), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255,) * 3)
    jpeg, comment = encode_jpeg(rgb, 95), WORDS.encode()
    jpeg = jpeg[:2] + b"\xff\xfe" + struct.pack(">H", len(comment) + 2) + comment + jpeg[2:]
    texts = "PatientName Manufacturer ManufacturerModelName StudyDescription ImageComments"
    told = {"PatientID": patient_id, "PatientBirthDate": BORN, "StudyDate": "20230917"}
    dataset = image(jpeg, exam, number, **dict.fromkeys(texts.split(), WORDS), **told)
    inner, outer = Dataset(), Dataset()
    inner.PatientName, inner.PatientID, inner.PatientBirthDate = NAME, ID, BORN
    outer.OtherPatientIDsSequence = [inner]
    dataset.AcquisitionContextSequence = [outer]
    for holder in dataset, inner:
        holder.private_block(0x0033, NAME, create=True).add_new(1, "LO", WORDS)
    return dataset


@pytest.fixture(scope="module")
def sent(test_data):
    paths = colour_files(test_data / "kvasir")[:3]
    filed = ("zed", 1, ID), ("zed", 2, ID), ("al", 1, patient_in("test"))
    return [planted(read_colour(path), *where) for path, where in zip(paths, filed, strict=True)]


@pytest.fixture(scope="module")
def site(sent, tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("export")) as deployment:
        deployment.start().store(*sent)
        deployment.settle()
        notes = dict.fromkeys(["size", "histology_text", "histology_source", "note"], WORDS)
        mark(deployment.archive, sent[0], histology="adenoma", specimen=WORDS, **notes)
        add_project(deployment.archive)
        yield deployment
        assert NAME not in deployment.log and ID not in deployment.log


def release_next(site):
    """What an admin does once an export is in review."""
    address = f"{site.url}/api/v1/exports"

    def waiting():
        listed = site.http.get(address).json()["items"]
        return [export["id"] for export in listed if export["state"] == "in_review"]

    wait_until(waiting, "an export is in review")
    site.http.post(f"{address}/{waiting()[0]}/release").raise_for_status()


@pytest.fixture(scope="module")
def example(site):
    """The names that the page's examples leave behind."""
    names = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(site.folder)
        patch.setenv("API", f"{site.url}/api/v1")
        patch.setenv("TOKEN", site.token("researcher"))
        site.run("project", "give", PROJECT, "researcher")
        patch.setenv("HF_DATASETS_CACHE", str(site.folder / "datasets"))
        patch.setenv("HF_DATASETS_OFFLINE", "1")
        with ThreadPoolExecutor(1) as admin:
            released = admin.submit(release_next, site)
            for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
                exec(code, names)
            released.result()
    return names


@pytest.fixture(scope="module")
def written(site):
    site.run("export", "written", "--project", PROJECT, "--dicom")
    return site.folder / "written"


def test_the_pages_examples_give_a_batch_and_an_imagefolder(site, example):
    assert (example["images"].shape, example["depths"].shape) == ((2, 3, 224, 224), (2, 224, 224))
    splits = example["splits"]
    assert splits.num_rows == {"train": 2, "test": 1}
    first = splits["train"][0]
    assert first["histology"] == "adenoma"
    assert first["image"].size == first["mask"].size == first["depth"].size
    table = pd.read_csv(site.folder / "polyps/manifest.csv")
    assert first["frame_id"] in set(table.frame_id) and len(table) == 3


def test_the_command_and_the_worker_make_the_same_files(site, example, written):
    ours, theirs = contents(written), contents(site.folder / "polyps")
    same = [name for name in theirs if not re.search("manifest|metadata|SHA256", name)]
    assert len(same) > 20 and [name for name in same if ours[name] != theirs[name]] == []


def test_nothing_planted_is_in_any_exported_byte(site, sent, example, written):
    words = [NAME, ID, BORN, "1955-11-12", "12/11/1955", "20230917", "2023-09-17"]
    words += [e.value for dataset in sent for e in dataset if e.keyword.endswith("InstanceUID")]
    needles = [w.lower().encode(form) for w in words for form in ("utf-8", "utf-16le", "utf-32le")]
    assert all(needle in sent[0].PixelData.lower() for needle in needles[:9:3])
    files = contents(written) | {"zip": (site.folder / "polyps.zip").read_bytes()}
    for name, data in files.items():
        if name.endswith(".parquet"):
            data += pd.read_parquet(written / name).to_csv().encode()
        if name.endswith(".png"):
            assert {kind for kind, _ in chunks(data)} == {b"IHDR", b"IDAT", b"IEND"}
            data += zlib.decompress(b"".join(part for k, part in chunks(data) if k == b"IDAT"))
        found = (name.encode() + data).lower()
        assert not [needle for needle in needles if needle in found], name
    assert sum(name.endswith(".dcm") for name in files) == 3


def test_only_tissue_leaves_and_none_of_the_side_panel(sent, written):
    manifest = pd.read_parquet(written / "manifest.parquet")
    assert len(manifest) == len(sent)
    for row in manifest.itertuples():
        dataset = sent[2 if row.split == "test" else row.position - 1]
        rgb, mask = (np.array(Image.open(written / path)) for path in (row.image, row.mask))
        shown, frame = mask > 0, dataset.pixel_array
        x, y = place_of(rgb, shown, frame)
        window = np.s_[y : y + row.height, x : x + row.width]
        assert np.abs(frame[window] - rgb.astype(int))[shown].mean() < 1 and not rgb[~shown].any()
        assert x >= PANEL and shown.mean() > 0.6


def place_of(rgb, shown, frame):
    """Where in its frame a picture lies."""
    differences = cv2.matchTemplate(frame, rgb, cv2.TM_SQDIFF, mask=np.uint8(shown))
    return cv2.minMaxLoc(differences)[2]


def chunks(png):
    at = 8
    while at < len(png):
        size, kind = struct.unpack_from(">I4s", png, at)
        yield kind, png[at + 8 : at + 8 + size]
        at += size + 12


def is_sound(page):
    found = Axe().run(page, options={"runOnly": WCAG_AA, "resultTypes": ["violations"]})
    assert not found.violations_count, found.generate_report()


def test_a_researcher_exports_and_searches_and_an_admin_withdraws(site, sent, example, written):
    add_user(site.archive, "ria", Role.RESEARCHER)
    with chromium() as browser:
        page, errors = browser.new_page(), []
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(site.url)
        page.fill("[name=name]", "ria")
        page.fill("[name=password]", PASSWORD)
        page.keyboard.press("Enter")
        expect(page.locator("#count")).to_contain_text("3 frames of 2 exams and 2 patients")
        page.get_by_label("From the year").fill("2024")
        expect(page.locator("#count")).to_contain_text("0 frames")
        page.get_by_label("From the year").fill("2023")
        page.get_by_role("button", name="Start the export").click()
        expect(page.locator(".standing")).to_contain_text("In review")
        expect(page.get_by_role("link", name="Download")).to_have_count(0)
        release_next(site)
        page.reload()
        with page.expect_download() as download:
            page.get_by_role("link", name="Download").click()
        assert Path(download.value.path()).read_bytes().startswith(b"PK")
        is_sound(page)

        page.get_by_role("link", name="Browse and search").click()
        page.locator(".card", has_text="Adenoma").get_by_role("link").click()
        expect(page.get_by_label("Results").locator(".card")).to_have_count(2)
        is_sound(page)
        page.get_by_role("link", name="All frames").click()
        picture = {
            "name": "a.jpg",
            "mimeType": "image/jpeg",
            "buffer": encode_jpeg(sent[0].pixel_array),
        }
        page.locator("[type=file]").set_input_files(picture)
        page.get_by_role("button", name="Search by picture").click()
        expect(page.get_by_label("Results").locator(".card").first).to_contain_text("Adenoma")

        page.goto(f"{site.url}/exports")
        page.get_by_role("button", name="Remove…").click()
        page.get_by_role("button", name="Remove the export").click()
        expect(page.locator(".standing")).to_have_text("Cancelled")

        log_in(page.context, site)
        page.goto(f"{site.url}/opt-outs")
        page.get_by_label("Patient ID", exact=True).fill(ID)
        page.get_by_role("button", name="Record the opt-out").click()
        expect(page.locator("p.notice")).to_contain_text("1 export withdrawn")
        expect(page.get_by_label("Past exports that held").locator("tbody tr")).to_have_count(3)
        is_sound(page)
        assert errors == []
