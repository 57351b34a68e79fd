"""Which lesion a lab's row reaches, and what it does there."""

import re

import pytest
from click.testing import CliRunner

from harness.lesions import as_csv, exam, lesion, read, write
from haustra import lesions, pathology
from haustra.errors import StaleError
from haustra.lesions import Findings
from haustra.pathology import Options, Outcome
from haustra_server.cli.pathology import import_results


def plan_of(archive, *rows, **options):
    """Rows are dicts by heading."""
    header = list(dict.fromkeys(["Accession", "Histology", *(key for row in rows for key in row)]))
    lines = [[({"Histology": "TA"} | row).get(key, "") for key in header] for row in rows]
    return pathology.preview(archive, as_csv([header, *lines]), Options(**options))


def reached(archive, options=None, **row):
    """The lesion's id if the row is recorded, and otherwise the outcome."""
    [planned] = plan_of(archive, row, **options or {}).rows
    return planned.target.lesion_id if planned.outcome is Outcome.RECORD else planned.outcome


def sole(archive, *arguments, **elements):
    return lesion(archive, exam(archive, *arguments, **elements)).id


def everything(archive):
    return read(archive, lesions.list_lesions, limit=100)


def test_all_that_a_row_says_must_agree_with_the_exam(archive):
    one = sole(archive, "A1", "P7", PatientBirthDate="19500102")
    bare = sole(archive, "", "P8")
    sole(archive, "A3", "P9", date="")
    sole(archive, "A4", "UNKNOWN")
    for accession in "A5", "A6":
        sole(archive, accession, "P10")
    day = "2024-01-15"
    for row, expected in [
        ({"Accession": "A1"}, one),
        ({"MRN": "P7", "Date": day, "DOB": "2 Jan 1950"}, one),
        ({"Accession": "A2", "MRN": "P8", "Date": day}, bare),
        ({"Accession": "A1", "MRN": "P8"}, "unmatched"),
        ({"Accession": "A1", "Date": "2024-01-16"}, "unmatched"),
        ({"Accession": "A1", "DOB": "1950-02-01"}, "unmatched"),
        ({"Accession": "A1", "StudyUID": "1.2.3"}, "unmatched"),
        ({"Accession": "S24-1", "MRN": "P7", "Date": day}, "unmatched"),
        ({"MRN": "P7"}, "unreadable"),
        ({"MRN": "P9", "Date": day}, "unmatched"),
        ({"MRN": "UNKNOWN", "Date": day}, "unmatched"),
        ({"MRN": "P10", "Date": day}, "ambiguous"),
    ]:
        assert reached(archive, **row) == expected, row
    labs_own = {"columns": ["report=Accession"]}
    assert reached(archive, labs_own, Accession="S24-1", MRN="P7", Date=day) == one


def test_leading_zeros_match_only_where_one_exam_can_be_meant(archive):
    padded = sole(archive, "000451", "00123")
    short, _ = sole(archive, "0777", "0456"), sole(archive, "777", "456", date="20230101")
    for row, expected in [
        ({"Accession": "451"}, padded),
        ({"Accession": "451.0", "MRN": '="00123"'}, padded),
        ({"MRN": "123", "Date": "2024-01-15"}, padded),
        ({"MRN": "0000123", "Date": "2024-01-15"}, padded),
        ({"Accession": "0777"}, short),
        ({"Accession": "777"}, "ambiguous"),
        ({"MRN": "456", "Date": "2024-01-15"}, "ambiguous"),
        ({"Accession": "4510"}, "unmatched"),
        ({"Accession": "4,51E+11"}, "unreadable"),
    ]:
        assert reached(archive, **row) == expected, row


def test_a_date_never_chooses_between_people_who_share_an_id(archive):
    north = sole(archive, "N", "P7", IssuerOfPatientID="North")
    sole(archive, "S", "P7", "20230101", IssuerOfPatientID="South")
    first = sole(archive, "F", "P8", "20230101", PatientBirthDate="19500101")
    held = sole(archive, "H", "P8", PatientBirthDate="19600101")
    day, uid = "2024-01-15", read(archive, lesions.find_lesion, held).study_instance_uid
    assert reached(archive, StudyUID=uid) == held
    assert reached(archive, {"issuer": "North"}, MRN="P7", Date=day) == north
    for row, expected in [
        ({"MRN": "P7", "Date": day}, "ambiguous"),
        ({"MRN": "P7", "Date": day, "Issuer": "South"}, "unmatched"),
        ({"MRN": "P7", "Accession": "N"}, north),
        ({"MRN": "P8", "Date": day}, "ambiguous"),
        ({"MRN": "P8", "Date": day, "DOB": "1960-01-01"}, held),
        ({"MRN": "P8", "Date": day, "DOB": "1950-01-01"}, "unmatched"),
        ({"Accession": "H"}, "ambiguous"),
        ({"Accession": "F"}, first),
    ]:
        assert reached(archive, **row) == expected, row


def test_a_specimen_reaches_its_own_polyp_or_none(archive):
    instance = exam(archive, "A")
    jars = [("B", "caecum"), ("Jar 1", "sigmoid"), ("C", "rectum"), ("C", "rectum")]
    ids = [
        lesion(archive, instance, specimen=jar, segment=segment).id
        for jar, segment in [*jars, ("", "transverse")]
    ]
    for row, expected in [
        ({"Lesion": "#01"}, ids[0]),
        ({"Jar": "1"}, ids[1]),
        ({"Jar": "pot b", "Site": "Cecum"}, ids[0]),
        ({"Jar": "1", "Site": "Colon at 25 cm"}, ids[1]),
        ({"Site": "Sigmoid colon"}, ids[1]),
        ({"Jar": "D", "Site": "Transverse"}, ids[4]),
        ({"Jar": "C", "Lesion": "4"}, ids[3]),
        ({"Jar": "C"}, "ambiguous"),
        ({"Site": "Rectosigmoid"}, "ambiguous"),
        ({}, "ambiguous"),
        ({"Jar": "5"}, "unmatched"),
        ({"Lesion": "6"}, "unmatched"),
        ({"Lesion": "5", "Jar": "B"}, "unmatched"),
        ({"Lesion": "1", "Site": "Rectum"}, "unmatched"),
        ({"Jar": "B", "Site": "Duodenum"}, "unmatched"),
        ({"Jar": "E", "Site": "Sigmoid"}, "unmatched"),
    ]:
        assert reached(archive, Accession="A", **row) == expected, row


def test_an_only_lesion_takes_only_an_only_specimen(archive):
    only = sole(archive, "A")
    assert reached(archive, Accession="A", Jar="A") == only
    assert reached(archive, Accession="A", Jar="B") == "unmatched"
    assert reached(archive, Accession="A", Site="Stomach") == "unmatched"
    two = plan_of(archive, {"Accession": "A"}, {"Accession": "A", "Histology": "pending"})
    assert Outcome.RECORD not in two.counts


def outcomes(archive, text):
    return " ".join(row.outcome for row in pathology.preview(archive, text.encode()).rows)


def test_a_row_that_could_be_the_same_lesion_stops_a_match_without_jar_or_number(archive):
    lesion(archive, exam(archive, "E1", "P1"), segment="sigmoid")
    instance = exam(archive, "E2", "P2")
    lesion(archive, instance, segment="sigmoid")
    lesion(archive, instance, segment="caecum", specimen="B")
    for rows, expected in [
        (
            "E1,,A,Sigmoid random biopsies,Normal mucosa\nE1,,B,Polyp at 25 cm,Adenocarcinoma",
            "ambiguous unmatched",
        ),
        ("E1,,A,Sigmoid random biopsies,Normal mucosa", "ambiguous"),
        ("E1,,B,25 cm,Pending\nE1,,A,Sigmoid,Normal", "no_result ambiguous"),
        ("E1,,A,Sigmoid,Normal\nE1,,B,Left colon,TA", "ambiguous unmatched"),
        ("E1,,A,Sigmoid,Normal\nE1,,B,Sigmoid,TA", "duplicate duplicate"),
        ("E1,,A,,Normal\n,,B,,Adenocarcinoma", "ambiguous unreadable"),
        ("E1,,A,,Normal\nditto,,B,,Adenocarcinoma", "ambiguous unmatched"),
        ("E1,,A,Sigmoid,Normal\n,,B,Rectum,TA\n,,C,Sigmoid,TA", "ambiguous unreadable unreadable"),
        ("E1,P9,B,,TA\nE1,P1,A,,Normal", "unmatched ambiguous"),
        ("E1,P1,A,,Normal\n,P1,B,,TA", "ambiguous unreadable"),
        ("E1,,A,Sigmoid,TA\nE1,,B,Stomach,Normal\n,,C,Rectum,TA", "record unmatched unreadable"),
        ("E1,,A,,TA\nE9,,A,,TA\n,,B,,TA", "record unmatched unreadable"),
        ("E2,,A,Sigmoid,TA\nE2,,B,,TA", "record record"),
        ("E2,,A,Sigmoid,TA\n,,B,,TA", "record unreadable"),
        ("E2,,B,,TA\n,,C,,TA", "record unreadable"),
    ]:
        assert outcomes(archive, f"Accession,MRN,Jar,Site,Histology\n{rows}") == expected, rows


def test_a_site_that_contradicts_stops_a_match_wherever_it_stands(archive):
    rectal = lesion(archive, exam(archive, "R"), segment="rectum").id
    caecal = lesion(archive, exam(archive, "C"), segment="caecum", specimen="A").id
    sole(archive, "N")
    ascending = "Colon, ascending, polypectomy: tubular adenoma"
    stomach = "Stomach, antrum, biopsy: adenocarcinoma"
    for accession, row, expected in [
        *((one, {"Histology": x}, "unmatched") for one in "RCN" for x in (ascending, stomach)),
        ("C", {"Jar": "A", "Histology": ascending}, "unmatched"),
        ("R", {"Site": "Rectum", "Histology": stomach}, "unmatched"),
        ("R", {"Lesion": "1", "Specimen": "Caecal polyp"}, "unmatched"),
        ("R", {"Histology": "Rectum, polypectomy: tubular adenoma"}, rectal),
        *(("R", {"Lesion": "1", "Site": x}, "unmatched")
          for x in ("Right colon", "Colon, right", "R colon", "Proximal colon", "ICV", "Liver")),
        *(("C", {"Jar": "A", "Site": x}, "unmatched")
          for x in ("Left colon", "Left-sided", "Distal colon", "Right colon, ascending")),
        ("C", {"Jar": "A", "Site": "Right colon"}, caecal),
        ("R", {"Site": "Rectum, right wall"}, rectal),
        ("R", {"Site": "Right colon and rectum"}, "unmatched"),
    ]:  # fmt: skip
        assert reached(archive, Accession=accession, **row) == expected, (accession, row)


def test_a_placeholder_leaves_room_for_the_result(archive):
    only = sole(archive, "A")
    data = b"Accession,Histology\nA,Awaiting immunos\n"
    pathology.apply(archive, data, pathology.preview(archive, data).token)
    assert reached(archive, Accession="A") == only


def test_huge_cells_are_reported(archive):
    """Work that is quadratic in a cell's length would take minutes on these."""
    sole(archive, "A")
    marks = "a" + "\u0301" * 60_000 + "\u0316" * 60_000
    rows = f"A,,#{'a' * 120_000} b\nA,,{marks}\nA,{marks},TA"
    text = f"{marks}\nAccession,Date,Histology\n{rows}"
    assert outcomes(archive, text) == "unreadable unreadable unreadable"


def test_second_rows_and_contradictions_are_reported_and_the_rest_is_recorded_once(archive):
    instance = exam(archive, "A")
    recorded = [{}, {}, {"histology": "hyperplastic"}, {"histology": "adenoma"}]
    for findings in [*recorded, {"histology": "adenoma", "histology_text": "Villous adenoma"}, {}]:
        lesion(archive, instance, **findings)
    rows = [["A", n, "Tubular adenoma", f"H{n}"] for n in (1, 2, 2, 3, 4, 5)]
    data = as_csv([["Accession", "Lesion", "Histology", "Lab no"], *rows, ["A", 6, "Pending", ""]])
    before = everything(archive)

    plan = pathology.preview(archive, data)
    outcomes = "record duplicate duplicate conflict record conflict no_result"
    assert " ".join(row.outcome for row in plan.rows) == outcomes
    assert everything(archive) == before
    assert pathology.apply(archive, data, plan.token) == plan
    after = everything(archive)
    assert [(x.number, x.histology, x.histology_source) for x in after if x not in before] == [
        (1, "adenoma", "Pathology lab H1"),
        (4, "adenoma", "Pathology lab H4"),
    ]

    write(archive, lesions.update_lesion, after[0].id, Findings(histology="other"))
    after = everything(archive)
    again = pathology.apply(archive, data, pathology.preview(archive, data).token)
    assert again.counts[Outcome.UNCHANGED] == 2 and everything(archive) == after


def test_apply_refuses_what_was_not_previewed(archive):
    instance = exam(archive, "A")
    first = lesion(archive, instance)
    sole(archive, "B")
    data = b"Accession,Histology\nB,TA\nA,TA\n"
    token = pathology.preview(archive, data).token
    with pytest.raises(StaleError):
        pathology.apply(archive, data.replace(b"A,TA", b"A,SSL"), token)
    with pytest.raises(StaleError):
        pathology.apply(archive, data, token, Options(source="Another lab"))
    for change in (
        lambda: write(archive, lesions.update_lesion, first.id, Findings(segment="rectum")),
        lambda: lesion(archive, instance),
    ):
        token = pathology.preview(archive, data).token
        change()
        with pytest.raises(StaleError):
            pathology.apply(archive, data, token)
    assert [one.histology for one in everything(archive)] == [None] * 3


def test_the_command_previews_before_it_records(archive, tmp_path, caplog):
    sole(archive, "A", "SECRET-7")
    file = tmp_path / "lab.csv"
    file.write_text("MRN,Date,Histology\nSECRET-7,15/1/2024,TA\nSECRET-8,16/1/2024,TA\n")

    def run(*arguments):
        return CliRunner().invoke(import_results, [str(file), *arguments], obj=archive.settings)

    shown = run()
    assert shown.exit_code == 1 and "record: 1, unmatched: 1" in shown.stdout
    assert everything(archive)[0].histology is None
    assert "recorded: 1" in run("--apply", re.search(r"--apply (\w+)", shown.stdout)[1]).stdout
    assert everything(archive)[0].histology == "adenoma"
    assert "recorded: 0" in run("--yes").stdout
    assert "COLUMN=HEADING" in run("--column", "Befund").stderr
    assert "SECRET" not in caplog.text
