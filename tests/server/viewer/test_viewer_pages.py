"""What the viewer's pages hold and do, without a browser."""

import re
import stat
from datetime import date
from html import unescape
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.clinic import (
    MARKUP,
    STRANGER,
    YAMADA,
    Clinic,
    exam,
    key,
    lesions_of,
    mark,
    stored,
    view,
)
from harness.in_process import indexed, put
from harness.objects import image, multi_frame
from haustra import accounts, lesions
from haustra.accounts import Principal, Role, TokenKind
from haustra.catalog.headers import FrameRef
from haustra.features.image_files import decode_picture, encode_png
from haustra.jobs import heartbeats
from haustra.lesions import Region
from haustra.misfiles.check import check_next
from haustra.search import query_images
from haustra.search.query import stored_query
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_server.viewer import shortlist, wording
from haustra_server.viewer.typed_days import split_days
from haustra_server.web import frame_images
from haustra_server.web_app import create_app

pytestmark = pytest.mark.slow

TODAY = date(2026, 6, 1)
BOX = Region(100, 100, 80, 80)


@pytest.fixture(scope="module")
def clinic():
    return Clinic.make()


@pytest.fixture(scope="module")
def filled(urls, clinic, tmp_path_factory):
    """The clinic's archive, for tests that leave its exams and lesions as they are."""
    folder = tmp_path_factory.mktemp("clinic")
    opened = open_archive(Settings(data=folder / "data", index_dir=folder / "index", **urls()))
    indexed(opened, *clinic.datasets)
    clinic.mark_lesions(opened)
    yield opened
    opened.database.engine.dispose()


@pytest.fixture(scope="module")
def client(filled):
    return client_of(filled)


def client_of(archive, role=Role.CLINICIAN):
    made = create_app(archive).test_client()
    token = accounts.issue_token(archive.database, Principal(role.value, role), TokenKind.API)
    made.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {token}"
    return made


def words(markup):
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", markup)).split())


def cards(answer, group):
    """The words of a group's cards: the good ones, and the weak ones."""
    assert answer.status_code == 200, answer.text
    section = re.search(rf'data-group="{group}".*?</section>', answer.text, re.DOTALL)[0]
    good, _, weak = section.partition("<details")
    return [
        [words(card) for card in re.findall(r'<li class="card">.*?</li>', part, re.DOTALL)]
        for part in (good, weak)
    ]


def options(answer, name):
    """The values that a list offers, and the one that a browser would preselect."""
    select = re.search(rf'<select name="{name}".*?</select>', answer.text, re.DOTALL)[0]
    values = re.findall(r'<option value="([^"]*)"', select)
    [preselected] = re.findall(r'value="([^"]*)" selected', select) or values[:1]
    return values, preselected


def accessions(answer):
    return re.findall(r"ACC-([\w/]+)", answer.text.partition("<tbody>")[2])


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("太郎 山田", ["today", "prior"]),
        ("quixley, z", ["zed"]),
        ("qz-9", ["zed"]),
        ("00417", ["today", "prior"]),
        ("417", ["today", "prior"]),
        ("41", []),
        ("%", []),
        ("acc-pri", ["prior"]),
        ("2024-04-03", ["today"]),
        ("3 April 2024", ["today"]),
        ("4/3/2024", ["today"]),
        ("山田 2022年3月4日", ["prior"]),
        ("Quixley 2022-03-04", []),
        ("12.11.1955", ["zed"]),
    ],
)
def test_the_worklist_is_searched_by_name_id_accession_and_date(client, typed, expected):
    assert accessions(client.get("/", query_string={"q": typed})) == expected


def test_a_date_that_reads_two_ways_is_searched_both_ways_and_says_so(client):
    assert "two ways" in (page := words(client.get("/?q=04/03/2022").text))
    assert "4 Mar 2022 or 3 Apr 2022" in page
    assert "two ways" not in client.get("/?q=14/03/2022").text


@given(
    st.dates(date(1930, 1, 1), TODAY),
    st.sampled_from(["%Y-%m-%d", "%Y%m%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%B %d, %Y"]),
)
def test_a_typed_date_is_always_among_its_readings(day, spelling):
    rest, days = split_days(f"de la Mar {day:{spelling}}", TODAY)
    assert f"{day:%Y%m%d}" in days and rest == "de la Mar"
    two_ways = spelling in ("%d.%m.%Y", "%m/%d/%Y") and day.month != day.day <= 12
    assert len(days) == 1 + two_ways


@pytest.mark.parametrize("typed", ["45123", "May", "March 2024", "31/31/2024", "O'Neil 7"])
def test_what_is_no_whole_date_stays_text(typed):
    assert split_days(typed, TODAY) == (typed, [])


def test_a_link_opens_its_exam_and_never_guesses(archive):
    twins = [*exam("a", YAMADA, "20240101", view(0)), *exam("b", STRANGER, "20240102", view(1))]
    twins[1].AccessionNumber = "ACC-a"
    for dataset in twins:
        put(archive, dataset)
    client, uid = client_of(archive), twins[1].StudyInstanceUID
    assert accessions(client.get("/open?accession=ACC-a")) == ["a", "a"]
    for link in f"study={uid}", f"accession=ACC-a&study={uid}":
        assert client.get(f"/open?{link}").location == f"/exams/{stored(archive, twins[1]).exam_id}"
    assert [client.get(f"/open?{q}").status_code for q in ("accession=ACC", "")] == [404, 400]


def test_nothing_names_another_patient(filled, client, clinic):
    ours, theirs = key(filled, clinic.today[1]), key(filled, clinic.stranger[0])
    exam_id = stored(filled, clinic.today[1]).exam_id
    pages = [
        f"/frames/{ours}/results?mode={mode}" for mode in ("combined", "topology", "duplicate")
    ]
    pages += [f"/exams/{exam_id}/results", f"/compare/{ours}/{theirs}", f"/frames/{theirs}/blanked"]
    uids = [element.value for element in clinic.stranger[0] if "InstanceUID" in element.keyword]
    private = (
        "Quixley",
        "Zed",
        "QZ-90210",
        "ACC-zed",
        "1955",
        stored(filled, clinic.stranger[0]).sha256,
    )
    for address in pages:
        text = client.get(address).text
        assert f"/frames/{theirs}/tissue." in text, address
        assert not re.search(f"/frames/{theirs}/(image|thumbnail)", text), address
        assert [secret for secret in (*private, *uids) if secret in text] == [], address


def test_a_prior_is_never_dated_after_the_query(filled, client, clinic):
    address = f"/frames/{key(filled, clinic.today[1])}/results"
    assert "2025" not in words(client.get(address).text)
    assert "2 Jan 2025 9 months later" in words(client.get(f"{address}?when=any").text)
    first = words(client.get(f"/frames/{key(filled, clinic.prior[0])}/results").text)
    assert first.count("No good match") == 2 and "No earlier exam of this patient" in first


def test_a_card_gives_a_grade_and_a_reason_but_no_score(filled, client, clinic):
    answer = client.get(f"/frames/{key(filled, clinic.today[1])}/results")
    [[card], []] = cards(answer, "others")
    expected = "1 Jan 2023 15 months earlier Hyperplastic polyp Caecum Strong match"
    assert re.fullmatch(rf"Compare with {expected} \d+ surface points line up", card)
    assert not re.search(r"%|\d\.\d", words(answer.text))


def test_results_are_filtered_by_lesion(filled, client, clinic):
    address = f"/frames/{key(filled, clinic.today[1])}/results"
    assert cards(client.get(f"{address}?segment=caecum"), "others")[0]
    assert cards(client.get(f"{address}?histology=adenoma"), "others") == [[], []]
    assert client.get(f"{address}?paris=none").status_code == 400


def test_an_exam_has_one_card_and_it_is_the_frame_that_shows_the_lesion(archive, monkeypatch):
    prior = exam("prior", YAMADA, "20200101", view(0), view(0, 2), view(0, 3), view(2))
    [between] = exam("between", YAMADA, "20220101", view(0, 4))
    [query] = exam("today", YAMADA, "20240101", view(0))
    indexed(archive, *prior, between, query)
    client = client_of(archive)

    def own():
        good, _ = cards(client.get(f"/frames/{key(archive, query)}/results"), "own")
        return sorted(good)

    elsewhere = mark(archive, prior[3], histology="carcinoma")
    assert [card.count("Histology not available") for card in own()] == [1, 1]
    with monkeypatch.context() as crowded:
        crowded.setattr(shortlist, "_FRAMES", 1)
        assert len(own()) == 2

    first = mark(archive, prior[1], prior[2], histology="adenoma")
    assert ["Adenoma" in card for card in own()] == [True, False]
    second = mark(archive, between, histology="adenoma")
    with archive.database.write() as connection:
        lesions.link(connection, first.id, second.id)
    [card] = own()
    assert "Also seen on" in card and elsewhere.histology.label not in card


def test_the_summary_counts_each_lesion_once(archive):
    first = exam("first", STRANGER, "20200101", view(0), view(0, 2))
    [second] = exam("second", STRANGER, "20210101", view(0, 1))
    [query] = exam("today", YAMADA, "20240101", view(0))
    indexed(archive, *first, second, query)
    both = mark(archive, *first, histology="carcinoma")
    mark(archive, first[1], histology="hyperplastic")
    scar = mark(archive, second)
    with archive.database.write() as connection:
        lesions.link(connection, both.id, scar.id)
    answer = client_of(archive).get(f"/frames/{key(archive, query)}/results")
    assert len(cards(answer, "others")[0]) == 3
    summary = words(re.search(r'<div class="summary">.*?</div>', answer.text, re.DOTALL)[0])
    assert summary == "Histology of 2 look-alikes 1 Carcinoma 1 Hyperplastic polyp"


def test_strangers_never_crowd_out_the_patients_own_exams(archive, monkeypatch):
    crowd = [exam(f"crowd{n}", STRANGER, "20200101", view(0))[0] for n in range(4)]
    [prior] = exam("prior", YAMADA, "20220101", view(0, 2))
    [query] = exam("today", YAMADA, "20240101", view(0))
    indexed(archive, *crowd, prior, query)
    with archive.database.read() as connection:
        features = stored_query(connection, FrameRef(query.SOPInstanceUID)).features
    monkeypatch.setattr(query_images, "measure", lambda *_: features)
    monkeypatch.setattr(shortlist, "_FRAMES", 1)
    monkeypatch.setattr(shortlist, "OTHERS", 1)
    client, exam_id = client_of(archive), stored(archive, query).exam_id
    picture = {"image": (BytesIO(encode_png(view(0))), "picture.png")}
    for answer in (
        client.get(f"/frames/{key(archive, query)}/results"),
        client.get(f"/frames/{key(archive, query)}/results?when=any"),
        client.get(f"/exams/{exam_id}/results?when=any"),
        client.post(f"/exams/{exam_id}/picture/results", data=picture),
    ):
        assert sum("1 Jan 2022" in card for card in cards(answer, "own")[0]) == 1
        assert len(cards(answer, "others")[0]) == 1


def test_linking_offers_the_exams_lesions_and_makes_one_only_if_asked(archive):
    prior = exam("prior", YAMADA, "20220101", view(0), view(1))
    [today] = exam("today", YAMADA, "20240101", view(0))
    for dataset in *prior, today:
        put(archive, dataset)
    polyp, boxed = mark(archive, prior[1], histology="adenoma"), mark(archive, today)
    with archive.database.write() as connection:
        lesions.add_frame(connection, boxed.id, FrameRef(today.SOPInstanceUID), BOX)
    client, pair = client_of(archive), f"/compare/{key(archive, today)}/{key(archive, prior[0])}"
    page = client.post(f"{pair}/verdict", data={"judgement": "same-lesion"}, follow_redirects=True)
    assert options(page, "a") == (["", f"{boxed.id}", "new"], f"{boxed.id}")
    assert options(page, "b") == (["", f"{polyp.id}", "new"], "")

    for form in {"a": "new"}, {"a": "new", "b": boxed.id}:
        assert client.post(f"{pair}/link", data=form).status_code == 400
    assert client.post(f"{pair}/link", data={"a": boxed.id, "b": polyp.id}).status_code == 303
    [earlier], [later] = lesions_of(archive, prior[0]), lesions_of(archive, today)
    assert len(earlier.frames) == 2 and later.earlier.histology == "adenoma"
    assert later.frames[0].region == BOX

    assert client.post(f"{pair}/link", data={"a": "new", "b": "new"}).status_code == 303
    assert [len(lesions_of(archive, dataset)) for dataset in (today, prior[0])] == [2, 2]


def test_a_search_box_is_preselected_only_for_a_new_lesion(archive):
    datasets = exam("today", YAMADA, "20240101", view(0), view(1), view(2))
    for dataset in datasets:
        put(archive, dataset)
    client, lesion = client_of(archive), mark(archive, datasets[1])
    with archive.database.write() as connection:
        lesions.add_frame(connection, lesion.id, FrameRef(datasets[0].SOPInstanceUID), BOX)

    def preselected(which):
        forms = (f"/frames/{key(archive, d)}/lesions/{which}?region=0,0,99,99" for d in datasets)
        return [options(client.get(form), "shown")[1] for form in forms]

    assert preselected(lesion.id) == ["as-before", "frame", "no"]
    assert preselected("new") == ["box"] * 3


def test_the_newest_verdict_stands_whichever_way_round_it_was_given(archive, clinic):
    indexed(archive, clinic.stranger[0], clinic.today[1])
    client = client_of(archive)
    a, b = key(archive, clinic.today[1]), key(archive, clinic.stranger[0])
    client.post(f"/compare/{a}/{b}/verdict", data={"judgement": "same-lesion"})
    assert "misfiled" in (page := client.get(f"/compare/{a}/{b}").text) and "/link" not in page
    client.post(f"/compare/{b}/{a}/verdict", data={"judgement": "wrong-match"})
    said = re.findall(r"(\w+ \w+), said clinician on \d", client.get(f"/compare/{a}/{b}").text)
    assert said == ["Wrong match", "Same lesion"]
    answer = client.get(f"/frames/{a}/results")
    good, [weak] = cards(answer, "others")
    assert not good and "Wrong match, said clinician" in weak and 'summary"' not in answer.text

    for address, judgement in (f"{a}/{b}", "maybe"), (f"{a}/{a}", "same-lesion"):
        refused = client.post(f"/compare/{address}/verdict", data={"judgement": judgement})
        assert refused.status_code == 400
    assert client.post(f"/compare/{a}/{b}/link").status_code == 400
    assert lesions_of(archive, clinic.today[1]) == []


def test_the_audit_trail_is_for_admins_and_records_each_opening_but_one_sitting(archive, clinic):
    for dataset in clinic.today[0], clinic.stranger[0]:
        put(archive, dataset)
    doctor, admin = client_of(archive), client_of(archive, Role.ADMIN)
    theirs, ours = key(archive, clinic.stranger[0]), stored(archive, clinic.today[0])
    assert doctor.get(f"/frames/{theirs}/open").status_code == 405
    for _ in range(2):
        doctor.post(f"/frames/{theirs}/open", data={"from": ours.exam_id}, follow_redirects=True)
    assert [doctor.get(path).status_code for path in ("/audit", "/api/v1/audit")] == [403, 403]
    assert admin.get("/audit").status_code == 200
    events = admin.get("/api/v1/audit").json["items"]
    uid, source = clinic.stranger[0].StudyInstanceUID, ours.study_instance_uid
    names = "actor", "action", "study_instance_uids", "detail"
    assert [tuple(event[name] for name in names) for event in events] == [
        ("admin", "read-audit", [], ""),
        ("clinician", "denied", [], "GET /api/v1/audit"),
        ("clinician", "denied", [], "GET /audit"),
        ("clinician", "open-case", [uid], f"from exam {source}"),
        ("clinician", "view", [uid], ""),
        ("clinician", "open-case", [uid], f"from exam {source}"),
    ]


def test_a_refused_lesion_leaves_nothing_behind(filled, client, clinic):
    address = f"/frames/{key(filled, clinic.today[0])}/lesions"
    [theirs] = lesions_of(filled, clinic.stranger[0])
    for form in {"link": theirs.id}, {"shown": "box", "region": "0,0,999,99"}, {"paris": "9"}:
        assert client.post(f"{address}/new", data=form).status_code == 400
    assert client.post(f"{address}/{theirs.id}/delete").status_code == 404
    assert lesions_of(filled, clinic.today[0]) == []


def test_review_lists_a_misfile_until_it_is_dismissed(archive):
    indexed(
        archive, *exam("a", YAMADA, "20240101", view(0)), *exam("b", MARKUP, "20240102", view(0))
    )
    check_next(archive)
    client = client_of(archive)
    page = client.get("/review").text
    assert (
        "山田" in page
        and "&lt;script&gt;" in page
        and client.get("/review/count").json["count"] == 1
    )
    dismissal = re.search(r'action="([^"]+/dismiss)"', page)[1]
    assert "山田" not in client.post(dismissal, follow_redirects=True).text


def test_the_pulse_tells_of_arrivals_and_of_a_missing_worker_or_model(archive):
    client = client_of(archive)
    empty = client.get("/pulse").json
    assert "No worker is running" in empty["trouble"] and "No exams yet" in client.get("/").text
    put(archive, dataset := image())
    arrived = client.get("/pulse").json["stamp"]
    assert "not indexed yet" in client.get(f"/frames/{key(archive, dataset)}/results").text
    assert client.get(f"/frames/{key(archive, dataset)}/tissue.jpg").status_code == 409
    indexed(archive)
    assert len({empty["stamp"], arrived, client.get("/pulse").json["stamp"]}) == 3
    for error, expected in ("No weights", "The model cannot load: No weights"), (None, ""):
        with archive.database.write() as connection:
            heartbeats.beat(connection, heartbeats.WorkerState("one", "cpu", error, None))
        assert client.get("/pulse").json["trouble"].partition(".")[0] == expected


def test_each_frame_has_a_private_thumbnail_that_is_drawn_once(archive, monkeypatch):
    colours = [(200, 80, 60), (60, 80, 200)]
    frames = [np.full((576, 720, 3), colour, np.uint8) for colour in colours]
    put(archive, dataset := multi_frame(frames, PixelAspectRatio=[45, 64]))
    client, instance = client_of(archive), stored(archive, dataset)
    addresses = [f"/frames/{instance.id}-{number}/thumbnail.jpg" for number in (1, 2)]
    first = [client.get(address) for address in addresses]
    for answer, colour in zip(first, colours, strict=True):
        assert (rgb := decode_picture(answer.data)).shape == (162, 288, 3)
        assert rgb.mean(axis=(0, 1)) == pytest.approx(colour, abs=2)
    assert client.get(f"/frames/{instance.id}/sheet").json["aspect"] == pytest.approx(64 / 45)
    assert client.get(f"/frames/{instance.id}-3").status_code == 404

    monkeypatch.delattr(frame_images, "read_frames")
    assert client.get(addresses[0]).data == first[0].data
    assert (
        client.get(addresses[0], headers={"If-None-Match": first[0].get_etag()[0]}).status_code
        == 304
    )
    kept = list((archive.settings.data / "thumbnails").rglob(f"{instance.sha256}-*.jpg"))
    assert [stat.S_IMODE(path.stat().st_mode) for path in kept] == [0o600] * 2


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        ("20240403", "Same day"),
        ("20240402", "1 day earlier"),
        ("20230403", "12 months earlier"),
        ("20210403", "3 years earlier"),
        ("20270703", "3 y 3 mo later"),
        ("", ""),
        ("20240231", ""),
    ],
)
def test_intervals_are_in_plain_words(then, expected):
    assert wording.interval(then, "20240403") == expected


def test_every_spelling_of_a_name_is_shown():
    assert wording.person("Yamada^Tarou^^Dr=山田^太郎=") == "Yamada, Tarou Dr · 山田, 太郎"
    assert wording.person("^^=") == "No name"
