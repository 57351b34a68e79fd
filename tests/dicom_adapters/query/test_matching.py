"""The SQL matching against a plain reading of PS3.4 C.2.2.2, and the encoding of answers."""

import json
import random
import re
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import Dataset, uid
from pydicom.filereader import read_dataset

from haustra.catalog.patient_identity import fold_name
from haustra.db.schema import patients, series, studies
from haustra.errors import InvalidInputError, TooLargeError
from haustra.settings import Settings
from haustra_dicom.query.execution import Query
from haustra_dicom.query.keys import Level
from haustra_dicom.query.matching import Options
from haustra_dicom.query.responses import Field, data_set_encoder, json_attributes
from haustra_server.bootstrap import open_archive

# Few letters, so that keys often match; among them SQL's wild cards and our escape.
LETTERS = "aAж%_/-"
DAYS = ["20231231", "20240101", "20240229", "20240301"]
TIMES = ["000000", "085959", "090000", "093000", "093059", "235959"]
MODALITIES = ["ES", "OT", "SR"]


def an_exam(rng, number):
    def word():
        return "".join(rng.choices(LETTERS, k=rng.randrange(3)))

    def group():
        return "^".join(word() for _ in range(rng.randint(1, 3)))

    codes = [(word(), rng.choice("xy")) for _ in range(rng.randrange(3))]
    return {
        "PatientID": word(),
        "PatientName": group() if number % 4 else f"{group()}={group()}",
        "StudyInstanceUID": f"1.{number}",
        "StudyDate": rng.choice(["", *DAYS]),
        "StudyTime": rng.choice(["", *TIMES]),
        "ModalitiesInStudy": rng.sample(MODALITIES, rng.randint(1, 2)),
        "ProcedureCodeSequence": [
            {"CodeValue": code, "CodingSchemeDesignator": scheme, "CodeMeaning": ""}
            for code, scheme in codes
        ],
    }


_RNG = random.Random(6)
EXAMS = [an_exam(_RNG, number) for number in range(150)]


@pytest.fixture(scope="module")
def database(urls, tmp_path_factory):
    database = open_archive(Settings(data=tmp_path_factory.mktemp("matching"), **urls())).database

    def add(table, **values):
        blank = {c.name: "" for c in table.c if not c.nullable and c.type.python_type is str}
        return connection.execute(table.insert(), blank | values).inserted_primary_key[0]

    with database.write() as connection:
        for exam in EXAMS:
            name, codes = exam["PatientName"], exam["ProcedureCodeSequence"]
            who = {"identifier": exam["PatientID"], "name": name, "folded_name": fold_name(name)}
            study = add(
                studies,
                patient_id=add(patients, held=False, **who),
                uid=exam["StudyInstanceUID"],
                date=exam["StudyDate"],
                time=exam["StudyTime"],
                procedure_codes=json.dumps(codes) if codes else "",
            )
            for modality in exam["ModalitiesInStudy"]:
                add(series, study_id=study, uid=modality, modality=modality)
    yield database
    database.engine.dispose()


def found(database, keys, **options):
    query = Query(keys, Level.STUDY, Options(**options), {})
    exams = query.find(database).exams
    assert query.count(database) == len(exams)
    return exams


def expected(fits):
    return [exam["StudyInstanceUID"] for exam in EXAMS if fits(exam)]


def text_fits(key, value):
    if key in ("", '""'):
        return not key or not value
    pattern = "".join({"*": ".*", "?": "."}.get(letter, re.escape(letter)) for letter in key)
    return re.fullmatch(pattern, value) is not None


def name_fits(key, name):
    """One group of the name fits, where a last component of `*` may also be absent."""
    key = key.casefold().rstrip("^")
    groups = [group.rstrip("^") for group in name.casefold().split("=")]
    return any(text_fits(form, one) for form in (key, key.removesuffix("^*")) for one in groups)


def range_fits(key, value, first=str, last=str):
    if not key:
        return True
    low, dash, high = key.partition("-")
    if not dash:
        return value == first(key)
    return (not low or first(low) <= value) and (not high or value <= last(high))


def earliest(time):
    return time.ljust(6, "0")


def latest(time):
    return (time + "5959")[:6]


def ranges(values):
    closed = st.lists(st.sampled_from(values), min_size=2, max_size=2).map(sorted).map("-".join)
    one = st.sampled_from(values)
    return st.just("") | one | closed | one.map("{}-".format) | one.map("-{}".format)


TEXT_KEYS = st.text(LETTERS + "*?", max_size=3) | st.just('""')
TIME_KEYS = ranges(["00", "0859", "09", "0930", "093000", "23"])
many = settings(max_examples=80)


@many
@given(TEXT_KEYS)
def test_single_value_wild_card_universal_and_empty_value(database, key):
    wanted = expected(lambda exam: text_fits(key, exam["PatientID"]))
    assert found(database, {"PatientID": key}) == wanted


@many
@given(st.text(LETTERS + "Ж*?", min_size=1, max_size=3), st.sampled_from(["", "^", "^*", "^a"]))
def test_names(database, family, rest):
    key, answer = family + rest, set(found(database, {"PatientName": family + rest}))
    wanted = set(expected(lambda exam: name_fits(key, exam["PatientName"])))
    # A wild card may also reach from one component group into the next.
    spanning = expected(lambda exam: "=" in exam["PatientName"] and {"*", "?"} & {*key})
    assert wanted <= answer <= wanted | {*spanning}


@many
@given(ranges(DAYS), TIME_KEYS)
def test_dates_and_times_apart(database, dates, times):
    def fits(exam):
        on_day = range_fits(dates, exam["StudyDate"])
        return on_day and range_fits(times, exam["StudyTime"], earliest, latest)

    assert found(database, {"StudyDate": dates, "StudyTime": times}) == expected(fits)


@many
@given(st.tuples(*[st.sampled_from(DAYS)] * 2).map(sorted), st.data())
def test_combined_dates_and_times(database, days, data):
    times = data.draw(st.tuples(*[st.sampled_from(TIMES)] * 2))
    times = sorted(times) if days[0] == days[1] else times
    form = data.draw(st.sampled_from(["{0}-{1}", "{0}-", "-{1}"]))
    moments = form.format(*(day + time for day, time in zip(days, times, strict=True)))

    def fits(exam):
        return range_fits(moments, exam["StudyDate"] and exam["StudyDate"] + exam["StudyTime"])

    keys = {"StudyDate": form.format(*days), "StudyTime": form.format(*times)}
    assert found(database, keys, combined_datetime=True) == expected(fits)


@given(st.lists(st.integers(0, 200).map("1.{}".format), min_size=1))
def test_lists_of_uids(database, uids):
    wanted = expected(lambda exam: exam["StudyInstanceUID"] in uids)
    assert found(database, {"StudyInstanceUID": "\\".join(uids)}) == wanted


@given(st.lists(st.sampled_from([*MODALITIES, "?S", "US"]), min_size=1, max_size=3), st.booleans())
def test_modalities(database, keys, every):
    def fits(exam):
        held = exam["ModalitiesInStudy"]
        return (all if every else any)(any(text_fits(key, one) for one in held) for key in keys)

    answer = found(database, {"ModalitiesInStudy": "\\".join(keys)}, all_values=every)
    assert answer == expected(fits)
    assert every or found(database, {"Modality": "\\".join(keys)}) == answer


@given(TEXT_KEYS, st.sampled_from(["", "x"]))
def test_sequences_match_and_return_item_by_item(database, code, scheme):
    item = {"CodeValue": code, "CodingSchemeDesignator": scheme}

    def items(exam):
        held = [[each[name] for name in item] for each in exam["ProcedureCodeSequence"]]
        return [each for each in held if all(map(text_fits, item.values(), each))]

    query = Query({"ProcedureCodeSequence": item}, Level.STUDY, Options(), {})
    rows = query.returned.rows(database, query.find(database).ids)
    universal = not (code + scheme).strip("*")
    assert [*rows] == [[items(exam)] for exam in EXAMS if universal or items(exam)]


def test_keys_as_clients_really_write_them(database):
    everyone, dated = expected(bool), expected(lambda exam: exam["StudyDate"])
    for name in "^^^^", "*^*", "*^*^*^*^*":
        assert found(database, {"PatientName": name}) == everyone
    assert found(database, {"StudyInstanceUID": "*", "StudyTime": "*"}) == everyone
    assert found(database, {"StudyDate": "00000000-99999999"}) == dated
    for february in "20240201-20240231", "2024.02.29", "20240201 - 20240229":
        in_it = expected(lambda exam: exam["StudyDate"] == "20240229")
        assert found(database, {"StudyDate": february}) == in_it
    # Ranges of different forms are not combined.
    apart = {"StudyDate": "20240101-", "StudyTime": "-09"}
    assert found(database, apart, combined_datetime=True) == found(database, apart)


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"StudyDate": "2024"}, InvalidInputError),
        ({"StudyDate": "2024*"}, InvalidInputError),
        ({"StudyDate": "20240301-20240101"}, InvalidInputError),
        ({"StudyTime": "22-02"}, InvalidInputError),
        ({"StudyTime": "25"}, InvalidInputError),
        ({"SeriesNumber": "one"}, InvalidInputError),
        ({"ProcedureCodeSequence": "text"}, InvalidInputError),
        ({"PatientID": {"CodeValue": "x"}}, InvalidInputError),
        ({"PatientID": "x\\" * 65}, TooLargeError),
        ({"PatientName": "*x" * 1000}, TooLargeError),
        ({"StudyInstanceUID": "1.2\\" * 10_001}, TooLargeError),
    ],
)
def test_a_bad_key_is_refused(keys, error):
    with pytest.raises(error):
        Query(keys, Level.STUDY, Options(), {})


NAMES = [
    "Plain^Name",
    "Müller^Jörg",
    "Пример^Гамма",
    "Yamada^Tarou=山田^太郎=やまだ^たろう",
    "Wang=王",
]
CHARSETS = ["", "ISO_IR 100", "ISO_IR 144", "ISO_IR 192", "GB18030", "\\ISO 2022 IR 87", "NONE"]
FIELDS = (
    Field.named("ModalitiesInStudy"),
    Field.named("ProcedureCodeSequence", [Field.named("CodeMeaning")]),
    Field.named("PatientName"),
    Field.named("StudyInstanceUID"),
    Field.named("InstanceNumber"),
    Field.named("Rows"),
)
SYNTAXES = [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian]


@pytest.mark.parametrize("name", NAMES)
def test_an_answer_reads_back_whatever_the_character_set(name):
    row = ["ES\\OT", [[name[:5]], [""]], name, "1.2.3", -7, 1080]
    decoded = [Dataset.from_json(json_attributes(FIELDS, row))]
    for charset in CHARSETS:
        for syntax in SYNTAXES:
            data = data_set_encoder(FIELDS, syntax, charset)(row)
            assert len(data) % 2 == 0
            order = syntax.is_implicit_VR, syntax.is_little_endian
            decoded.append(read_dataset(BytesIO(data), *order))
            assert ("SpecificCharacterSet" in decoded[-1]) != name.isascii()
    for answer in decoded:
        assert (answer.PatientName, answer.ModalitiesInStudy) == (name, ["ES", "OT"])
        assert [item.CodeMeaning for item in answer.ProcedureCodeSequence] == [name[:5], ""]
        assert (answer.StudyInstanceUID, answer.InstanceNumber, answer.Rows) == ("1.2.3", -7, 1080)
