"""Objects that are cut short, or that claim more than any real one holds."""

import struct
import tracemalloc
import zlib
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, uid

from harness.objects import encoded, image, multi_frame, rendered
from haustra.errors import InvalidInputError
from haustra_dicom.encoding import validation
from haustra_dicom.encoding.part10 import file_start
from haustra_dicom.objects.header import read_header

EXPLICIT, IMPLICIT = uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian
DEFLATED = uid.DeflatedExplicitVRLittleEndian
UNDEFINED = 0xFFFF_FFFF


def head(tag, length, vr=b""):
    return struct.pack("<HH2s2xI" if vr else "<HH0sI", tag >> 16, tag & 0xFFFF, vr, length)


def item(length=UNDEFINED):
    return head(0xFFFE_E000, length)


def nested(depth):
    """In Implicit VR, with lengths that are known."""
    sequences = [
        head(0x0040_A730, 16 * left - 8) + item(16 * left - 16) for left in range(depth, 0, -1)
    ]
    return b"".join(sequences)


def deflated(data):
    return zlib.compress(data, 1, wbits=-15)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("malformed") / "object.dcm"


@pytest.fixture(scope="module")
def samples():
    """With sequences of both kinds, in four syntaxes."""
    code = Dataset()
    code.CodeMeaning, code.is_undefined_length_sequence_item = "Colon", True
    picture, made = rendered(0)[:16, :16], []
    for syntax in uid.JPEGBaseline8Bit, EXPLICIT, IMPLICIT, DEFLATED:
        dataset = image(picture) if syntax.is_compressed else multi_frame([picture])
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.ProcedureCodeSequence = dataset.AnatomicRegionSequence = [code]
        dataset["AnatomicRegionSequence"].is_undefined_length = True
        made.append(encoded(dataset))
    return made


@pytest.mark.parametrize(
    ("syntax", "data", "words"),
    [
        (EXPLICIT, head(0x0008_0018, 0xFFFF_FFF0, b"UN"), "a length in it is wrong"),
        (EXPLICIT, head(0x7FE0_0010, 0xFFFF_FFF0, b"OW") + bytes(99), "a length in it is wrong"),
        (EXPLICIT, head(0x7FE0_0010, UNDEFINED, b"OB") + item(1 << 31), "a length in it is wrong"),
        (EXPLICIT, head(0x0002_0102, 0xFFFF_FFF0, b"OB"), "meta information is damaged"),
        (EXPLICIT, (head(0x0008_1032, UNDEFINED, b"SQ") + item()) * 5000, "nested more than 32"),
        (IMPLICIT, nested(5000), "nested more than 32"),
        (IMPLICIT, head(0x0008_1032, UNDEFINED) + item(0) * 2000, "more than 1000 elements"),
        (EXPLICIT, head(0x7FE0_0010, UNDEFINED, b"OB") + item(0) * 3000, "than 2000 fragments"),
        (DEFLATED, deflated(head(0x7FE0_0010, 1 << 31, b"OB") + bytes(1 << 20)), "1024 MiB"),
        (DEFLATED, deflated(bytes(20 << 20)), "more than 1000 elements"),
        (DEFLATED, b"\xff" * 100, "cannot be parsed"),
    ],
    ids=range(11),
)
def test_what_claims_too_much_is_refused_in_little_memory(path, monkeypatch, syntax, data, words):
    monkeypatch.setattr(validation, "MAX_ELEMENTS", 1000)
    monkeypatch.setattr(validation, "MAX_FRAGMENTS", 2000)
    path.write_bytes(file_start("1.2", "1.2", syntax) + data)
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInputError, match=words):
            read_header(path)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_a_query_has_the_same_limits():
    assert "ContentSequence" in validation.decode(nested(32), IMPLICIT)
    with pytest.raises(InvalidInputError, match="nested more than 32"):
        validation.decode(nested(33), IMPLICIT)


def test_an_object_that_ends_inside_its_pixel_data_is_refused(samples, path):
    for data in samples:
        path.write_bytes(data)
        assert read_header(path).series.procedure == "lower"
        for missing in [*range(4, 20), 150]:
            path.write_bytes(data[:-missing])
            with pytest.raises(InvalidInputError, match="cut short"):
                read_header(path)


@pytest.mark.parametrize("tail", [b"\0", bytes(4096), b"stray bytes", b"\r\n"])
def test_padding_after_the_pixel_data_is_no_reason_to_lose_an_image(samples, path, tail):
    for data in samples:
        path.write_bytes(data + tail)
        assert read_header(path).instance.width == 16


def test_a_private_value_that_only_looks_like_a_sequence_is_passed_over(path):
    dataset = image(rendered(0)[:16, :16])
    odd = item() + head(0x0009_0010, 20_000) + bytes(30)
    dataset.private_block(0x0009, "MAKER", create=True).add_new(1, "UN", odd)
    dataset.private_block(0x0009, "MAKER").add_new(2, "OB", bytes(40_000))
    path.write_bytes(encoded(dataset))
    assert read_header(path).instance.width == 16


@given(st.integers(0, 3), st.lists(st.tuples(st.integers(128, 1100), st.binary(max_size=4))))
def test_damage_anywhere_gives_a_header_or_a_clear_error(samples, path, which, damages):
    data = bytearray(samples[which])
    for at, damage in damages:
        data[at : at + len(damage)] = damage
    path.write_bytes(data)
    with suppress(InvalidInputError):
        assert read_header(path).instance.uid
