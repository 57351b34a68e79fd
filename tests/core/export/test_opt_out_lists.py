"""A line of an opt-out list is understood whole, or reported. And what is said of exports is so."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from harness.browser import chromium
from harness.exporting import PROJECT, add_project, fill, patient_of, work_next
from harness.in_process import put
from harness.lesions import as_csv, as_xlsx, read
from harness.objects import image
from harness.records import haustra
from harness.web import TESTER, bearer, served
from haustra.audit import audit_log
from haustra.db import schema
from haustra.export import opt_outs
from haustra.export.opt_out_file import read_opt_outs
from haustra.export.opt_outs import PatientId
from haustra.lifecycle import corrections
from haustra_server.web_app import create_app

IDS = "00417", "55210", "88310", "7788", "30077"


def admit(archive, *identifiers, **elements):
    sent = [image(0, f"{one}{elements}", PatientID=one, **elements) for one in identifiers]
    for dataset in sent:
        put(archive, dataset)
    return [patient_of(archive, dataset) for dataset in sent]


def left_out(archive):
    patients = schema.patients.select().where(schema.patients.c.id.in_(opt_outs.OPTED_OUT))
    return read(
        archive, lambda connection: {row.identifier for row in connection.execute(patients)}
    )


@pytest.mark.parametrize(
    "text",
    [
        "00417\r\nQZ-9\r\n",
        "\ufeffID\n00417\n\nQZ-9",
        'Refusals, May\n\nName;MRN\nYamada;="00417"\nName;MRN\n"Zed; Q"; QZ-9 \n',
    ],
)
def test_a_list_of_opt_outs_is_read_as_it_is_saved(embedded, text):
    listed = read_opt_outs(embedded.database, text.encode())
    assert (listed.patients, listed.problems) == ([PatientId("00417"), PatientId("QZ-9")], [])


def hide_a_sheet(book):
    book.create_sheet("Old").append(["55210"])
    book["Old"].sheet_state = "hidden"


@pytest.mark.parametrize(
    ("content", "recorded", "reported"),
    [
        ("MRN\n00417, 55210\n88310", {"88310"}, "line 2"),
        ("MRN,\n00417,55210\n88310,", {"88310"}, "line 2"),
        ("MRN;Name\n00417;55210;Lee\n88310;Al", {"88310"}, "line 2"),
        ("MRN,Name\n00417, 55210", set(), "line 2"),
        ("MRN;Surname;Date\n00417;7788;Lee\n88310;Al;2024-01-02", {"88310"}, "line 2"),
        (as_xlsx([["MRN", "Note"], ["00417", 55210], [88310, "by post"]]), {"88310"}, "line 2"),
        ("No,MRN,Phone,Room\n417,7788,5550123,B204\n418,88310,,East", {"7788", "88310"}, ""),
        ("7788;Leewood\n88310", {"88310"}, "line 1"),
        ("88310\n7788,Leewood", {"88310"}, "line 2"),
        ("88310\n7788 Leewood", {"88310"}, "line 2"),
        ("MRN\n00417 / 55210\n88310", {"88310"}, "line 2"),
        ("MRN\n00417-55210\n88310", {"88310"}, "line 2"),
        ("MRN\n61001 61002\n88310", {"88310"}, "line 2"),
        ('MRN\n"00417\n55210"\n88310', {"88310"}, "line 2"),
        ("00417\nMRN\n88310", {"88310"}, "line 1"),
        ("7788 Leewood\nMRN\n88310", {"88310"}, "line 1"),
        ("Refusals\nLeewood (#61001)\nMRN\n88310", {"88310"}, "line 2"),
        ("7788;Leewood\nName;MRN\nAl;88310", {"88310"}, "line 1"),
        ("Leewood 2019\nMRN\n88310", {"88310"}, "line 1"),
        ("Refusals 2023/2024, printed 20240501 at 12:30\nMRN\n88310", {"88310"}, ""),
        ("MRN\n88310\nLeewood", {"88310"}, "line 3"),
        ("MRN\n88310\n1960-05-06", {"88310"}, "line 3"),
        ("Patient no,MRN\n1,88310", set(), "Columns 1 and 2"),
        (as_xlsx([["MRN"], ["00417\n55210"], [88310]]), {"88310"}, "Sheet line 2"),
        (as_xlsx([["MRN"], ["00417", 55210], [88310]]), {"88310"}, "Sheet line 2"),
        (as_xlsx([["MRN"], [date(2024, 1, 2)], [88310]]), {"88310"}, "Sheet line 2"),
        (as_xlsx([["MRN"], [88310]], hide_a_sheet), {"88310"}, "“Old” is hidden"),
        ("7788;\n#30077\n417.00", {"7788", "30077", "00417"}, ""),
        ("Printed 2024\n2024-05-01\nMRN\n7788,\n55 210\n943 476 5919", {"7788", "55210"}, ""),
    ],
    ids=lambda value: "workbook" if isinstance(value, bytes) else None,
)
def test_a_line_is_understood_whole_or_reported(embedded, tmp_path, content, recorded, reported):
    admit(embedded, *IDS, "2019")
    (file := tmp_path / "list").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    said = haustra(embedded.settings, "opt-out", "import", file, status=1 if reported else 0)
    assert reported in said and left_out(embedded) == recorded
    assert len(read(embedded, opt_outs.find, limit=9)) == len(recorded) + ("943 " in str(content))


def test_no_id_on_file_is_dropped_in_silence(embedded):
    admit(embedded, *IDS)
    marks = st.sampled_from([",", ", ", ";", "\t", "|", " ", "/", " / ", "-", "+", " and ", "&"])
    lines = st.tuples(st.lists(st.sampled_from(IDS), min_size=1, max_size=3), marks)

    @given(st.lists(lines, min_size=1, max_size=4), st.booleans(), st.booleans(), st.booleans())
    def check(rows, headed, quoted, workbook):
        texts = ["MRN"] * headed + [mark.join(ids) for ids, mark in rows]
        cells = [[text] for text in texts]
        typed = as_csv(cells, quoting=1) if quoted else "\n".join(texts).encode()
        listed = read_opt_outs(embedded.database, as_xlsx(cells) if workbook else typed)
        assert listed.patients == [PatientId(ids[0]) for ids, _ in rows if len(ids) == 1]
        several = [n for n, (ids, _) in enumerate(rows, 1 + headed) if len(ids) > 1]
        assert [int(one.split(":")[0].split()[-1]) for one in listed.problems] == several

    check()


def test_an_id_may_have_the_marks_that_the_archives_ids_have(archive):
    admit(archive, "700101/1234", "ÅB+17")
    haustra(archive.settings, "opt-out", "add", "810202/5678", "åb17")
    admit(archive, "810202/5678")
    assert left_out(archive) == {"810202/5678", "ÅB+17"}
    admit(archive, "552100", "7788")
    for two in "00417, 55210", "552100/7788":
        said = haustra(archive.settings, "opt-out", "add", "700101/1234", two, status=1)
        assert "Nothing was recorded" in said and "700101/1234" not in left_out(archive)


@pytest.mark.parametrize(
    ("on_file", "typed"), [("ÜLEMISTE", "Ülemiste"), ("ÉVRY", "évry"), ("St. Olav's", "ST OLAVS")]
)
def test_an_issuer_is_compared_as_an_id_is(archive, on_file, typed):
    admit(archive, "7788", IssuerOfPatientID=on_file, SpecificCharacterSet="ISO_IR 192")
    admit(archive, "07788", IssuerOfPatientID="Elsewhere")
    haustra(archive.settings, "opt-out", "add", "7788", "--issuer", typed)
    assert left_out(archive) == {"7788"}


def test_taking_one_back_leaves_another_patients_refusal(archive):
    admit(archive, "417", "00417", "N-1")
    [temporary], [heir] = admit(archive, "T-9"), admit(archive, "B-2")
    corrections.merge_patients(archive.database, TESTER, temporary, heir)
    haustra(archive.settings, "opt-out", "add", "417", "00417", "T-9", "N-1")
    assert "still fits" in haustra(archive.settings, "opt-out", "remove", "417")
    assert haustra(archive.settings, "opt-out", "remove", "B-2") == ""
    assert left_out(archive) == {"417", "00417", "N-1"}


def exported(archive, identifier):
    """Finish an admin's export of one patient, and return its name."""
    fill(archive, image(0, PatientID=identifier))
    add_project(archive)
    client, headers = create_app(archive).test_client(), bearer(archive)
    name = client.post("/api/v1/exports", json={"project": PROJECT}, headers=headers).json["id"]
    work_next(archive)
    return name


@pytest.mark.slow
def test_a_list_that_is_imported_again_still_names_the_exports(archive, tmp_path):
    name = exported(archive, "00417")
    for rows in "00417\n", "00417\n55210\n", "00417\n55210\n":
        (tmp_path / "list.csv").write_text(rows)
        said = haustra(archive.settings, "opt-out", "import", tmp_path / "list.csv")
        assert name in said and ("1 of these IDs fit no patient" in said) == ("55210" in rows)
    assert "No patient" in haustra(archive.settings, "opt-out", "exports", "4170", status=1)


@pytest.mark.slow
def test_an_export_of_the_first_release_is_found_by_an_id_with_rare_marks(embedded):
    name = exported(embedded, "A:17")
    with embedded.database.write() as connection:
        [digest] = audit_log.patient_digests(connection, ["a:17"])
        connection.execute(schema.export_patients.update().values(digest=digest))
    assert read(embedded, opt_outs.exports_that_held, "a17") == [name]


@pytest.mark.slow
def test_enter_records_and_a_look_up_says_that_it_did_not(embedded, tmp_path):
    name = exported(embedded, "00417")
    (tmp_path / "list.csv").write_text("MRN\n00417\n55210, 88310\n")
    with served(create_app(embedded)) as url, chromium() as browser:
        page = browser.new_context(extra_http_headers=bearer(embedded)).new_page()
        page.goto(f"{url}/opt-outs")
        field = page.get_by_label("Patient ID", exact=True)
        field.fill("417")
        page.get_by_role("button", name="Look up").click()
        expect(page.locator("p[role=status]")).to_contain_text("nothing was recorded")
        assert left_out(embedded) == set()

        field.press("Enter")
        expect(page.locator("p[role=status]")).to_contain_text("1 opt-out added")
        assert left_out(embedded) == {"00417"}

        for _ in range(2):
            page.get_by_label("A CSV or XLSX list").set_input_files(tmp_path / "list.csv")
            page.get_by_role("button", name="Import").click()
            expect(page.get_by_role("alert")).to_contain_text("line 3")
            expect(page.get_by_label("Past exports that held")).to_contain_text(name)
