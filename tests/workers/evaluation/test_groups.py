import cv2
import numpy as np
import pytest

from harness.lesions import as_csv, as_xlsx
from haustra.errors import InvalidInputError
from haustra_workers.evaluation.groups import centre_crop, read_groups

NAMES = ["1.png", "2.png", "10.png", "é.png"]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def listed(grouped):
    return [(file.name, group) for file, group in zip(grouped.files, grouped.groups, strict=True)]


def test_a_sub_folder_is_a_group(tmp_path):
    touch(tmp_path, "a/10.JPG", "a/2.png", "b/rgb/1.jpeg", "b/FrameBuffer_1.png")
    touch(tmp_path, "a/._2.png", "a/notes.txt", "b/depth/1.png", "b/Depth_1.png", "masks/1.png")
    expected = [("2.png", 0), ("10.JPG", 0), ("FrameBuffer_1.png", 1), ("1.jpeg", 1)]
    assert listed(read_groups(tmp_path)) == expected


def test_ukbench_comes_in_fours(tmp_path):
    touch(tmp_path, *(f"full/ukbench{number:05}.jpg" for number in (2, 3, 4, 7, 10196)))
    assert read_groups(tmp_path).groups.tolist() == [0, 0, 1, 1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "file,group\n1.png,a\n2.png,b\n10.png,a\né.png,b\n",
        "\ufeffFile Name;Sequence\r\n1.png;1\r\n;\r\n2.png;2\r\n10.png;01\r\né.png;\uff12.0",
        'Our frames\n\ngroup\tnote\tfile\na\t"x\ty"\t1\nb\t\t2\na\t\t10\nb\t\te\u0301\n',
        'file, group\nimages/10.png, "a, c"\nimages\\2.png, b\n1.png, "A, c"\n é.png , b,\n',
    ],
    ids=["plain", "spreadsheet", "title and tabs", "typed"],
)
def test_a_table_is_read_as_people_write_it(tmp_path, text):
    touch(tmp_path / "images", *NAMES, "unlisted.png")
    touch(tmp_path / "masks", *NAMES)
    (tmp_path / "groups.csv").write_bytes(text.encode())
    assert listed(read_groups(tmp_path)) == list(zip(NAMES, [0, 1, 0, 1], strict=True))


def test_a_table_is_read_as_excel_saves_it(tmp_path):
    touch(tmp_path, *NAMES)
    rows = [["File", "Group"], *zip(NAMES, [1, 2, 1, 2], strict=True)]
    for data in as_csv(rows, "cp1252"), as_csv(rows, "utf-16", delimiter="\t"), as_xlsx(rows):
        (table := tmp_path / "table").write_bytes(data)
        assert listed(read_groups(tmp_path, table)) == list(zip(NAMES, [0, 1, 0, 1], strict=True))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"1.png,a\n2.png,a\n", "needs a header"),
        (b"file,group\n", "lists no frames"),
        (b"file,group\n1.png,a\n3.png,a\n", "line 3: .* no frame called '3.png'"),
        (b"file,group\n1.png\n", "line 2: each row needs"),
        (b"file,group\n1.png,a\n2.png,#N/A\n", "line 3: each row needs"),
        (b"file,group\n1.png,a,b\n", "line 2: there are more cells"),
        (b"file,group\n1.png,a\n1.png,b\n", "line 3: .* another group"),
        (b"file,group\ntwin.png,a\n", "several frames"),
        (b"file,group\n1.png,a\n2.png,a\n", "all in one group"),
        (b"file,group\n1.png,a\n2.png,b\n", "No two frames"),
        (b'file,group\n1.png,"a\n2.png,a\n', "Line 2 is not valid CSV"),
    ],
)
def test_a_table_that_makes_no_sense_is_refused(tmp_path, text, cause):
    touch(tmp_path, *NAMES, "a/twin.png", "b/twin.png")
    (tmp_path / "table.txt").write_bytes(text)
    with pytest.raises(InvalidInputError, match=cause):
        read_groups(tmp_path, tmp_path / "table.txt")


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "no JPEG or PNG"),
        (["a/1.png", "a/2.png", "b/3.png", "4.png"], "4.png .* no group"),
        (["1.png", "a.csv", "b.CSV"], "several CSV"),
    ],
)
def test_a_folder_without_clear_groups_is_refused(tmp_path, names, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read_groups(touch(tmp_path, *names))


def test_well_spaced_frames_span_their_group(tmp_path):
    touch(tmp_path, *(f"a/{number}.png" for number in range(11)), "b/20.png", "b/21.png")
    kept = listed(read_groups(tmp_path).well_spaced(3))
    assert kept == [("0.png", 0), ("5.png", 0), ("10.png", 0), ("20.png", 1), ("21.png", 1)]


def test_clinicdb_is_grouped_by_sequence_and_cropped_inside_its_border(test_data):
    grouped = read_groups(test_data / "clinicdb")
    assert len(grouped.files) == len(list((test_data / "clinicdb/images").iterdir()))
    assert np.bincount(grouped.groups)[0] == 25
    frame = cv2.imread(str(grouped.files[0]))
    assert np.array_equal(centre_crop(frame, 200), frame[44:244, 92:292])
    with pytest.raises(InvalidInputError, match="does not fit"):
        centre_crop(frame, 289)
