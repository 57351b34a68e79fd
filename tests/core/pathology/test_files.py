"""Reading files as labs save them."""

from datetime import date, datetime
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.lesions import as_csv, as_xlsx
from haustra.errors import InvalidInputError, TooLargeError
from haustra.lesions import Histology
from haustra.pathology import Column, Options
from haustra.pathology.reading import read_file
from haustra.pathology.wording import bare_label, categorise, is_result
from haustra.spreadsheets import sheets
from haustra.spreadsheets.cells import Unreadable
from haustra.spreadsheets.dates import DateOrder, read_dates

HEADER = ["Patient ID", "Exam date", "Jar", "Histology"]
ROWS = [["00123", "15.01.2024", "A", "Tubular adenoma, 5 mm"], ["P8", "01.02.2024", "B", "Lipoma"]]
EXPECTED = [
    ["00123", "20240115", "A", "Tubular adenoma, 5 mm"],
    ["P8", "20240201", "B", "Lipoma"],
]
COLUMNS = Column.PATIENT_ID, Column.DATE, Column.SPECIMEN, Column.HISTOLOGY
DAYS = st.dates(date(1930, 1, 1), date(2025, 12, 31))


def values(data, **options):
    rows = read_file(data, Options(**options)).rows
    return [row.refusal or [row.values[column] for column in COLUMNS] for row in rows]


@given(
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([0, 1]),
    st.lists(st.sampled_from([[], ["", ""], ["Results, May; all | wards"], ["Date", "today"]])),
    st.sampled_from([str, str.upper, lambda x: f" {x.lower().replace(' ', '_')}: "]),
    st.permutations(range(4)),
)
def test_the_way_of_saving_changes_nothing(separator, encoding, end, quoting, titles, spell, order):
    header = [spell(heading) for heading in HEADER]
    table = [[row[i] for i in order] for row in (header, ROWS[0], [""] * 4, header, ROWS[1])]
    dialect = {"delimiter": separator, "lineterminator": end, "quoting": quoting}
    assert values(as_csv(titles + table, encoding, **dialect)) == EXPECTED


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("utf-8", "腺腫 ≤ 5 mm"),
        ("utf-8", "Lië Rädä-Geçlôgü"),
        ("cp1252", "Søren Åberg, très pequeño"),
        ("utf-16", "Adénome tubuleux"),
        ("cp1252", "Tubuläres Adenom, Größe 5 mm"),
        ("cp1252", "Adénome à dysplasie légère, cæcum"),
        ("cp1252", "Adenoma – “flat”, 500 µm"),
        ("cp1251", "Тубулярная аденома толстой кишки"),
    ],
)
def test_the_labs_letters_arrive_intact(encoding, words):
    assert values(as_csv([HEADER, ["1", "", "", words]], encoding))[0][3] == words


def test_an_encoding_can_be_named():
    data = as_csv([HEADER, ["1", "", "", "Gruczolak cewkowy, łagodny"]], "cp1250")
    assert values(data, encoding="windows-1250")[0][3].endswith("łagodny")
    with pytest.raises(InvalidInputError, match="encoding"):
        values(data, encoding="utf-8")


def test_a_workbook_is_read_as_it_looks():
    def edit(book):
        book.active["A4"].number_format = "00000"
        book.create_sheet("Cover", 0).append(["Confidential"])
        for name in "February", "Old":
            book.create_sheet(name).append(HEADER)
            book[name].append(["P8", "2024-02-01", "B", "Lipoma"])
        book["Old"].sheet_state = "hidden"

    row = [123, datetime.fromisoformat("2024-01-15T09:30"), "A", "Tubular adenoma,\n5\xa0mm"]
    data = as_xlsx([["Results"], [], HEADER, row], edit)
    assert values(data) == EXPECTED
    read = read_file(data, Options())
    assert [(row.sheet, row.line) for row in read.rows] == [("Sheet", 4), ("February", 2)]
    assert "“Cover” has no header" in read.notes[0] and "“Old” is hidden" in read.notes[-1]
    assert "rounded" in values(as_xlsx([HEADER, [12345678901234567, "", "", "TA"]]))[0].reason


def test_lines_are_counted_as_an_editor_shows_them():
    data = b'sep=;\n\nAccession;Histology\nA;"two\nlines"\nB;TA\n'
    assert [row.line for row in read_file(data, Options()).rows] == [4, 6]


def test_units_and_totals_leave_the_other_rows_alone():
    table = [HEADER, ["", "(dd.mm.yyyy)", "", ""], *ROWS, ["Total", "", "2", ""]]
    assert values(as_csv(table))[1:3] == values(as_xlsx(table))[1:3] == EXPECTED


def test_a_diagnosis_cut_by_a_separator_is_not_read_in_part():
    data = b"Accession,Histology\nA,Adenoma,with carcinoma\nB,TA\n"
    assert "more cells" in values(data)[0].reason


def test_the_surer_heading_wins_and_a_tie_is_the_users_to_break():
    assert values(b"Accession,Diagnosis,Histology\nA,Polyp,TA")[0][3] == "TA"
    data = b"Accession,Histology,Pathology\nA,TA,SSL"
    with pytest.raises(InvalidInputError, match="Columns 2 and 3"):
        values(data)
    assert values(data, columns=["histology=pathology"])[0][3] == "SSL"


def zipped(name, content):
    file = BytesIO()
    with ZipFile(file, "w", ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: b"", InvalidInputError, "header"),
        (lambda: b"SECRET,2024-01-15,TA\n", InvalidInputError, "header"),
        (lambda: b'Accession,Histology\nSECRET,"TA\nB,TA\n', InvalidInputError, "Line 2"),
        (lambda: b"\xd0\xcf\x11\xe0SECRET", InvalidInputError, "XLS workbook"),
        (lambda: as_xlsx([HEADER])[:-40], InvalidInputError, "damaged"),
        (lambda: zipped("SECRET.txt", ""), InvalidInputError, "not an XLSX"),
        (lambda: bytes(sheets.MAX_BYTES + 1), TooLargeError, "8 MiB"),
        (lambda: zipped("a", bytes(sheets.MAX_INFLATED_BYTES + 1)), TooLargeError, "unpack"),
        (lambda: b"Accession,Histology\n" + b"A,TA\n" * 10_001, TooLargeError, "10,000 rows"),
        (lambda: b"Accession,Histology\n" + b"," * 2_000_000, TooLargeError, "cells"),
    ],
)
def test_a_refusal_names_its_cause_and_quotes_no_cell(make, error, words):
    with pytest.raises(error, match=words) as raised:
        values(make())
    assert "SECRET" not in str(raised.value)


@given(st.binary(max_size=60) | st.text('A1,;"\n\r/\0é', max_size=60).map(str.encode))
def test_any_bytes_give_rows_or_a_clear_error(tail):
    try:
        assert "\\x00" not in repr(values(as_csv([HEADER]) + tail))
    except InvalidInputError as error:
        assert "CSV" in str(error) or "encoding" in str(error) or "header" in str(error)


@given(
    DAYS,
    st.sampled_from(
        [
            *("%Y-%m-%d", "%Y/%m/%d 14:05", "%Y-%m-%dT23:30:00-05:00", "%Y%m%d", "%Y年%m月%d日"),
            *("%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y 2:05 PM", "%d%b%Y"),
        ]
    ),
)
def test_a_date_that_has_one_reading_needs_no_option(day, spelling):
    day = day.replace(year=day.year + 40) if day.year < 1960 else day
    serial = str((day - date(1899, 12, 30)).days)
    assert read_dates([f"{day:{spelling}}", serial, day], None) == [f"{day:%Y%m%d}"] * 3


@given(st.lists(DAYS, min_size=1, max_size=3), st.sampled_from(DateOrder), st.sampled_from("/.-"))
def test_day_and_month_are_never_guessed(days, order, mark):
    spelling = mark.join(["%d", "%m", "%Y"] if order == "day-first" else ["%m", "%d", "%Y"])
    cells, right = [f"{day:{spelling}}" for day in days], [f"{day:%Y%m%d}" for day in days]
    assert read_dates(cells, order) == right
    proven = any(day.day > 12 for day in days)
    for day, cell, read in zip(days, cells, read_dates(cells, None), strict=True):
        if proven or day.day == day.month:
            assert read == f"{day:%Y%m%d}"
        else:
            assert cell in read.reason and "date order" in read.reason


@pytest.mark.parametrize(
    ("cells", "order"),
    [
        (["01/02/2024", "13/02/2024", "02/13/2024"], None),
        (["13/02/2024"], DateOrder.MONTH_FIRST),
        ([date(2024, 1, 2), "13/02/2024"], None),
        *(([text], None) for text in ["31/02/2024", "March 2024", "5 March", "2024", "soon"]),
    ],
)
def test_a_doubtful_date_is_refused(cells, order):
    assert isinstance(read_dates(cells, order)[0], Unreadable)


WORDINGS = {
    "adenoma": ["TA", "Colon, sigmoid, polypectomy: - Tubular adenoma.", "Adenomatous polyp",
                "TUBULO-VILLOUS ADENOMA WITH HIGH-GRADE DYSPLASIA, completely excised"],
    "sessile_serrated": ["Sessile serrated adenoma/polyp", "SSL with dysplasia", "SSA/P"],
    "traditional_serrated": ["Traditional serrated adenoma"],
    "hyperplastic": ["Fragments of hyperplastic polyp (0.4 cm)"],
    "carcinoma": ["Invasive adenocarcinoma, moderately differentiated"],
    "inflammatory": ["Inflammatory pseudopolyp"],
    "normal": ["Normal colonic mucosa"],
    "other": ["Serrated adenoma", "HP", "Carcinoma in situ", "Carcinoma (-)", "Carcinoma: 0",
              "Hyperplastic polyp with low-grade dysplasia", "Non-adenomatous polyp", "Abnormal",
              "Inflammatory fibroid polyp", "Neuroendocrine carcinoma", "Polyp", "Kein Karzinom"],
}  # fmt: skip
NAMED = [(kind, text) for kind, texts in WORDINGS.items() for text in texts]
DOUBTS = ["no {}", "negative for {}", "{}, no dysplasia?", "{}?", "? {}", "{} excluded", "not {}"]
DOUBTS += ["suspicious for {}", "{} not seen", "r/o {}", "history of {}", "{} with invasion"]


def test_only_a_plain_single_diagnosis_gets_a_category():
    for kind, text in NAMED:
        assert is_result(text) and categorise(text) == kind, text
        assert {categorise(doubt.format(text)) for doubt in DOUBTS} == {Histology.OTHER}, text
    plain = [(kind, text) for kind, text in NAMED if kind != "other"]
    for kind, text in plain:
        for second in (words for other, words in plain if other != kind):
            assert categorise(f"{text}; {second}") == "other", (text, second)


DENIALS = {
    "adenoma": ["tubular adenoma, negative for high-grade dysplasia",
                "Tubular adenoma. No evidence of malignancy.",
                "TVA with LGD; no high grade dysplasia or invasive carcinoma seen; fully excised",
                "TA with high-grade dysplasia (negative for malignancy)",
                "TA, negative for high-grade dysplasia and malignancy"],
    "sessile_serrated": ["Sessile serrated lesion, no dysplasia", "SSL without dysplasia"],
    "hyperplastic": ["Hyperplastic polyp with no dysplasia, no malignancy"],
    "other": ["No evidence of malignancy", "Negative for dysplasia, adenoma",
              "Adenoma: no; carcinoma", "Adenoma no - carcinoma", "Adenoma (-), no malignancy",
              "TA, no HGD, invasive carcinoma", "TA, no HGD and carcinoma", "TA, no malignancy?",
              "TA, no definite malignancy", "TA, not negative for malignancy",
              "TA, no malignancy at the margin", "Adenocarcinoma, no evidence of malignancy",
              "Adenocarcinoma, no dysplasia", "Tubular adenoma, no dysplasia",
              "TA with HGD, no high-grade dysplasia", "SSL with dysplasia, no dysplasia",
              "Normal mucosa, negative for dysplasia or adenoma", "Lipoma, no malignancy"],
}  # fmt: skip


def test_only_a_plain_denial_after_a_diagnosis_is_passed_over():
    for kind, texts in DENIALS.items():
        for text in texts:
            assert is_result(text) and categorise(text) == kind, text


def test_a_placeholder_is_no_result():
    placeholders = [
        *("", "-", "N/A", "#N/A", "#REF!", "#DIV/0!", "Pending", "Result awaited.", "No result"),
        *("Not received", "Not reported", "Outstanding", "Pending review", "Awaiting immunos"),
        *("Not sent", "Not retrieved", "Polyp resected, not retrieved", "Not yet reported"),
        *("See report", "Awaiting Dr Smith", "Sent to lab 12/03/2024", "No tissue received"),
        *("TBC", "To follow", "In progress", "Not available", "Specimen lost", "IHC pending"),
    ]
    assert [text for text in placeholders if is_result(text)] == []
    results = [
        *("Adenocarcinoma, immunos pending", "Pending review: adenocarcinoma", "No polyp"),
        *("Pending review: TA", "Lipoma, see report", "No pathology", "Insufficient tissue"),
    ]
    assert [text for text in results if not is_result(text)] == []


def test_a_label_loses_its_zeros_in_one_pass():
    zeros = "0" * 200_000
    labels = ["#01", "0", "2.0", f"{zeros}7", f"{zeros}x"]
    assert list(map(bare_label, labels)) == ["1", "0", "2", "7", f"{zeros}x"]
