import struct
import subprocess
import tracemalloc
import zlib
from io import BytesIO

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import Dataset, FileMetaDataset, dcmread, uid
from pydicom.encaps import encapsulate, encapsulate_extended, get_frame
from pydicom.pixels import apply_color_lut

from haustra.errors import TooLargeError, UndecodableError
from haustra.features.image_files import decode_picture
from haustra_dicom.pixels.frames import read_frames

SALMON = np.full((32, 48, 3), (200, 80, 60), np.uint8)
BARS = [
    (255, 0, 0), (255, 128, 128), (0, 255, 0), (128, 255, 128), (0, 0, 255),
    (128, 128, 255), (0, 0, 0), (64, 64, 64), (192, 192, 192), (255, 255, 255),
]  # fmt: skip


def smooth_frames(count=3, height=33, width=47):
    seeds = np.random.default_rng(0).integers(40, 216, (count, 3, 3, 3), np.uint8)
    return np.array([cv2.resize(seed, (width, height)) for seed in seeds])


def write(path, frames, colour="RGB", syntax=uid.ExplicitVRLittleEndian, data=None, **attributes):
    """A file that describes `frames`, (n, H, W) or (n, H, W, 3), and holds them or `data`."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1.2.3"
    dataset.PatientName = "Secret^Name"
    dataset.NumberOfFrames, dataset.Rows, dataset.Columns = frames.shape[:3]
    dataset.SamplesPerPixel = 3 if frames.ndim == 4 else 1
    dataset.PhotometricInterpretation, dataset.PlanarConfiguration = colour, 0
    dataset.BitsAllocated = dataset.BitsStored = 8 * frames.itemsize
    dataset.PixelRepresentation = int(frames.dtype.kind == "i")
    dataset.update(attributes)
    dataset.HighBit = dataset.BitsStored - 1
    vr = "OB" if frames.itemsize == 1 or data is not None else "OW"
    dataset.add_new("PixelData", vr, frames.tobytes() if data is None else data)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_jpeg(path, jpeg, colour, like=SALMON):
    return write(path, like[None], colour, uid.JPEGBaseline8Bit, encapsulate([jpeg]))


def dcmtk(command, source):
    target = source.with_name("converted.dcm")
    subprocess.run([*command.split(), source, target], check=True)
    return target


def first(path):
    return next(read_frames(path, [1]))


def error(actual, expected):
    return np.abs(np.asarray(actual, int) - expected)


def jpeg(rgb, unmarked=False, **options):
    file = BytesIO()
    Image.fromarray(rgb).save(file, "JPEG", **{"quality": 95} | options)
    data = file.getvalue()
    # Pillow writes one JFIF or Adobe segment, first.
    return data[:2] + data[4 + int.from_bytes(data[4:6]) :] if unmarked else data


@pytest.fixture
def file(tmp_path):
    return tmp_path / "image.dcm"


def test_public_colour_bars_have_their_known_colours(test_data):
    paths = [path for path in test_data.glob("dicom/SC_*") if "small_odd" not in path.name]
    assert paths
    for path in paths:
        assert error(first(path)[5::10, 50], BARS).max() <= 8, path.name
        if "2frame" in path.name:
            (second,) = read_frames(path, [2])
            assert error(255 - second[5::10, 50], BARS).max() == 0, path.name


def test_other_public_files_match_dcmtk_or_an_independent_twin(test_data, tmp_path):
    folder = test_data / "dicom"
    for path in folder.iterdir():
        if path.name.startswith("SC_") and "small_odd" not in path.name:
            continue
        if path.name.startswith("HTJ2K"):
            lossless = folder / "HTJ2KLossless_08_RGB.dcm"
            stream = get_frame(dcmread(lossless).PixelData, 0, number_of_frames=1)
            expected = np.asarray(Image.open(BytesIO(stream)))
        elif "ALOKA" in path.name:
            twin = dcmread(folder / "gdcm-US-ALOKA-16.dcm")
            expected = apply_color_lut(twin.pixel_array, twin) >> 8
        else:
            name = path.name.replace("US1_J2K", "US1_UNC")
            twin = folder / name.replace("J2KI", "RLE").replace("J2KR", "RLE")
            subprocess.run(["dcmj2pnm", "+on", "-O", twin, tmp_path / "twin.png"], check=True)
            expected = decode_picture((tmp_path / "twin.png").read_bytes())
        lossy = "J2KI" in path.name or path.name == "HTJ2K_08_RGB.dcm"
        assert error(first(path), expected).mean() <= (2.5 if lossy else 0), path.name


@pytest.mark.parametrize(
    ("command", "tolerance"),
    [
        ("dcmconv +ti", 0),
        ("dcmconv +tb", 0),
        ("dcmconv +td", 0),
        ("dcmcrle", 0),
        ("dcmcrle +fs 1", 0),
        ("dcmcjpls", 0),
        ("dcmcjpls +in", 0),
        ("dcmcjpls +il", 0),
        ("dcmcjpls +en", 2),
        ("dcmcjpeg +e1", 0),
        ("dcmcjpeg +el +sv 5", 0),
        ("dcmcjpeg +e1 +fs 1", 0),
        ("dcmcjpeg +e1 +fs 1 -ot", 0),
        ("dcmcjpeg +eb", 3),
        ("dcmcjpeg +eb +cr", 3),
        ("dcmcjpeg +eb +np -ot", 3),
        ("dcmcjpeg +ee", 3),
    ],
)
def test_frames_come_back_in_any_order_from_every_syntax(file, command, tolerance):
    frames = smooth_frames()
    write(file, frames)
    decoded = list(read_frames(dcmtk(command, file), [3, 1, 2]))
    assert all(frame.dtype == np.uint8 and frame.flags.c_contiguous for frame in decoded)
    assert error(decoded, frames[[2, 0, 1]]).mean() <= tolerance


@pytest.mark.parametrize("command", ["dcmconv", "dcmconv +tb", "dcmcrle", "dcmcjpls +in"])
def test_planar_frames_are_no_mosaic(file, command):
    frames = smooth_frames()
    write(file, frames, data=frames.transpose(0, 3, 1, 2).tobytes(), PlanarConfiguration=1)
    assert np.array_equal(list(read_frames(dcmtk(command, file), [1, 2, 3])), frames)


@pytest.mark.parametrize(
    "command",
    ["dcmconv +tb", "dcmcrle", "dcmcjpls", *(f"dcmcjpeg +el +sv {n}" for n in range(1, 8))],
)
@pytest.mark.parametrize("bits", [12, 16])
def test_deep_colour_is_scaled_by_its_stored_bits(file, command, bits):
    frames = np.random.default_rng(bits).integers(0, 2**bits, (2, 9, 14, 3), np.uint16)
    frames[0, 0, :2, 0] = 0, 2 ** (bits - 1)  # The one difference that is coded with no bits.
    write(file, frames, BitsStored=bits)
    assert np.array_equal(list(read_frames(dcmtk(command, file), [1, 2])), frames >> (bits - 8))


def test_deep_lossless_jpeg_starts_afresh_after_a_restart_marker(file):
    strip = np.random.default_rng(0).integers(0, 2**16, (1, 4, 6, 3), np.uint16)
    pixels = dcmread(dcmtk("dcmcjpeg +el +sv 4", write(file, strip))).PixelData
    data = get_frame(pixels, 0, number_of_frames=1)
    start, end = data.index(b"\xff\xda") + 14, data.rindex(b"\xff\xd9")
    header = data[2:start].replace(struct.pack(">BHH", 16, 4, 6), struct.pack(">BHH", 16, 8, 6))
    twice = b"\xff\xd8\xff\xdd\0\4\0\x18" + header + data[start:end] + b"\xff\xd0" + data[start:]
    frames = np.tile(strip, (1, 2, 1, 1))
    write(file, frames, "RGB", uid.JPEGLossless, encapsulate([twice]))
    assert np.array_equal(first(file), frames[0] >> 8)


@pytest.mark.parametrize("lost", [slice(500, 900), slice(1000, None)])
def test_deep_lossless_jpeg_that_has_lost_bytes_is_refused(file, lost):
    frames = np.random.default_rng(0).integers(0, 2**16, (1, 19, 24, 3), np.uint16)
    pixels = dcmread(dcmtk("dcmcjpeg +e1", write(file, frames))).PixelData
    data = bytearray(get_frame(pixels, 0, number_of_frames=1))
    del data[lost]
    with pytest.raises(UndecodableError, match="damaged, cut short"):
        first(write(file, frames, "RGB", uid.JPEGLosslessSV1, encapsulate([bytes(data)])))


@pytest.mark.parametrize("command", ["dcmconv", "dcmcrle", "dcmcjpls", "dcmcjpeg +e1"])
def test_losslessly_coded_ybr_is_converted_once(file, command):
    frames = smooth_frames(1)
    write(file, np.asarray(Image.fromarray(frames[0]).convert("YCbCr"))[None], "YBR_FULL")
    assert error(first(dcmtk(command, file)), frames[0]).max() <= 3


@pytest.mark.parametrize("samples", [(114, 114, 98, 190), (114, 98, 190) * 2])
def test_native_ybr_422_is_read_whether_or_not_its_chroma_is_halved(file, samples):
    write(file, SALMON[None], "YBR_FULL_422", data=bytes(samples) * (32 * 24))
    assert error(first(file), SALMON).max() <= 2


@pytest.mark.parametrize("label", ["RGB", "YBR_FULL", "YBR_FULL_422"])
@pytest.mark.parametrize("unmarked", [False, True])
@pytest.mark.parametrize(
    "options", [{"subsampling": 2}, {"subsampling": 0}, {"keep_rgb": True}, {"progressive": True}]
)
def test_jpeg_has_true_colours_whatever_its_label(file, label, unmarked, options):
    write_jpeg(file, jpeg(SALMON, unmarked, **options), label)
    assert error(first(file), SALMON).max() <= 3


def test_the_label_decides_when_a_jpeg_gives_no_sign_of_its_colour_space(file):
    data = jpeg(SALMON, unmarked=True, keep_rgb=True)
    data = data.replace(b"R\x11\0G\x11\0B", b"\1\x11\0\2\x11\0\3").replace(
        b"R\0G\0B", b"\1\0\2\0\3"
    )
    assert error(first(write_jpeg(file, data, "RGB")), SALMON).max() <= 2
    assert error(first(write_jpeg(file, data, "YBR_FULL")), (105, 255, 115)).max() <= 2


@pytest.mark.parametrize("label", ["YBR_RCT", "RGB", "YBR_FULL"])
@pytest.mark.parametrize("no_jp2", [True, False])
def test_jpeg_2000_is_not_converted_twice(file, label, no_jp2):
    stream = BytesIO()
    Image.fromarray(SALMON).save(stream, "JPEG2000", mct=1, no_jp2=no_jp2)
    write(file, SALMON[None], label, uid.JPEG2000Lossless, encapsulate([stream.getvalue()]))
    assert np.array_equal(first(file), SALMON)


def test_frames_are_found_through_an_extended_offset_table(file):
    frames = smooth_frames()
    data, offsets, lengths = encapsulate_extended([jpeg(frame) for frame in frames])
    table = {"ExtendedOffsetTable": offsets, "ExtendedOffsetTableLengths": lengths}
    write(file, frames, "YBR_FULL_422", uid.JPEGBaseline8Bit, data, **table)
    assert error(list(read_frames(file, [3, 2])), frames[[2, 1]]).mean() < 3


def palette(descriptor, tables, prefix=""):
    attributes = {}
    for name, table in zip(("Red", "Green", "Blue"), tables, strict=True):
        attributes[f"{name}PaletteColorLookupTableDescriptor"] = descriptor
        attributes[f"{prefix}{name}PaletteColorLookupTableData"] = table.tobytes()
    return attributes


@pytest.mark.parametrize("command", ["dcmconv +te", "dcmconv +ti", "dcmconv +tb", "dcmcrle"])
@pytest.mark.parametrize(
    ("bits", "dtype", "scale"), [(16, "<u2", 256), (16, "<u2", 1), (8, "<u2", 1), (8, "u1", 1)]
)
def test_palette_entries_of_any_width(file, command, bits, dtype, scale):
    colours = np.random.default_rng(0).integers(0, 256, (300, 3))
    indices = np.arange(400, dtype=np.uint16).reshape(1, 20, 20)
    tables = (colours.T * scale).astype(dtype)
    write(file, indices, "PALETTE COLOR", **palette([300, 50, bits], tables))
    expected = colours[np.clip(indices[0].astype(int) - 50, 0, 299)]
    assert np.array_equal(first(dcmtk(command, file)), expected)


def test_segmented_palette_with_discrete_linear_and_indirect_segments(file):
    table = np.array([0, 2, 0, 10 << 8, 1, 3, 40 << 8, 2, 2, 0, 0], "<u2")
    indices = np.arange(10, dtype=np.uint8).reshape(1, 1, 10)
    write(file, indices, "PALETTE COLOR", **palette([10, 0, 16], [table] * 3, "Segmented"))
    assert first(file)[0, :, 1].tolist() == [0, 10, 20, 30, 40] * 2


@pytest.mark.parametrize("command", ["dcmconv", "dcmcjpeg +e1", "dcmcjpls"])
@pytest.mark.parametrize("colour", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    ("values", "attributes", "grey"),
    [
        (np.uint8([10, 60, 200, 201]), {}, [10, 60, 200, 201]),
        (np.uint16([1000, 1200, 1400, 2000]), {}, [0, 51, 102, 255]),
        (np.int16([-500, -300, -100, 500]), {}, [0, 51, 102, 255]),
        (
            np.uint16([0, 550, 560, 4000]),
            {"WindowCenter": [128, 9], "WindowWidth": [256, 9], "RescaleIntercept": -500},
            [0, 50, 60, 255],
        ),
    ],
)
def test_grey(file, command, colour, values, attributes, grey):
    write(file, np.tile(values, (1, 4, 1)), colour, **attributes)
    expected = 255 - np.array(grey) if colour == "MONOCHROME1" else np.array(grey)
    assert error(first(dcmtk(command, file)), expected[:, None]).max() == 0


def test_one_frame_of_a_2_gb_object_is_read_alone(file):
    frame = np.full((1, 500, 500, 3), 7, np.uint8)
    header = write(file, frame, data=b"", NumberOfFrames=2800).read_bytes()[:-4]
    with file.open("wb") as sparse:
        sparse.write(header + struct.pack("<I", 2800 * frame.size))
        sparse.seek(2799 * frame.size, 1)
        sparse.write(frame.tobytes())
    tracemalloc.start()
    try:
        (last,) = read_frames(file, [2800])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert np.array_equal(last, frame[0])
    assert peak < 10 * frame.size


def test_sizes_past_the_limit_are_refused(file):
    with pytest.raises(TooLargeError, match="60000×60000"):
        first(write(file, SALMON[None], Rows=60000, Columns=60000))
    huge = jpeg(SALMON).replace(struct.pack(">BHH", 8, 32, 48), struct.pack(">BHH", 8, 9000, 9000))
    with pytest.raises(TooLargeError, match="9000×9000"):
        first(write_jpeg(file, huge, "YBR_FULL_422"))
    size = (
        b"\xff\x4f\xff\x51" + struct.pack(">HH4I16xH", 47, 0, 9000, 9000, 0, 0, 3) + b"\7\1\1" * 3
    )
    stream = encapsulate([size + b"\xff\x90\0\2"])
    with pytest.raises(TooLargeError, match="9000×9000"):
        first(write(file, SALMON[None], "RGB", uid.JPEG2000, stream))


@pytest.mark.parametrize(
    ("element", "limit"), [((0x0009, 0x1000), "16 MiB"), ((0x7FE0, 0x0010), "1024 MiB")]
)
def test_inflation_is_bounded(file, element, limit):
    data = write(file, SALMON[None], syntax=uid.DeflatedExplicitVRLittleEndian).read_bytes()
    meta = data[: 144 + int.from_bytes(data[140:144], "little")]
    claim = struct.pack("<HH2s2xI", *element, b"OB", 2**31)
    file.write_bytes(meta + zlib.compress(claim + bytes(1000), wbits=-15))
    with pytest.raises(TooLargeError, match=limit):
        first(file)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"syntax": uid.MPEG2MPML, "data": encapsulate([b"\0\0"])}, "no MP4 file or MPEG stream"),
        ({"syntax": uid.MPEG4HP41F, "data": encapsulate([b"\0\0"])}, "no MP4 file or MPEG stream"),
        ({"syntax": uid.HEVCMP51, "data": encapsulate([b"\0\0"])}, "no MP4 file or MPEG stream"),
        ({"syntax": uid.JPIPHTJ2KReferenced, "data": encapsulate([b"\0\0"])}, "not decoded .JPIP"),
        ({"syntax": uid.JPEGBaseline8Bit, "data": encapsulate([jpeg(SALMON)[:-20]])}, "cut short"),
        ({"syntax": uid.JPEGBaseline8Bit, "data": encapsulate([jpeg(SALMON[..., 0])])}, "3 samp"),
        ({"data": bytes(100), "DataSetTrailingPadding": bytes(9000)}, "ends before frame 1"),
        ({"Rows": None}, "has no Rows"),
        ({"SamplesPerPixel": 4}, "4 samples"),
        ({"colour": "HSV"}, "photometric interpretation"),
        ({"colour": "PALETTE COLOR", "SamplesPerPixel": 1}, "no palette"),
    ],
)
def test_failures_give_their_true_reason(file, arguments, reason):
    with pytest.raises(UndecodableError, match=reason):
        first(write(file, SALMON[None], **arguments))


def test_reasons_for_a_wrong_file_or_frame(file):
    with pytest.raises(UndecodableError, match=r"^The file cannot be read: [\w ]+\.$"):
        first(file)
    with pytest.raises(UndecodableError, match="no frame 2: the object has 1"):
        list(read_frames(write(file, SALMON[None]), [1, 2]))
    with pytest.raises(UndecodableError, match="Lossy JPEG is decoded only"):
        first(dcmtk("dcmcjpeg +ee +bt", file))
    file.write_bytes(file.read_bytes()[: -SALMON.size - 12])
    with pytest.raises(UndecodableError, match="no pixel data"):
        first(file)
    file.write_bytes(jpeg(SALMON))
    with pytest.raises(UndecodableError, match="not a DICOM"):
        first(file)


@pytest.mark.parametrize(
    "command", ["dcmconv +ti", "dcmconv +td", "dcmcrle", "dcmcjpls", "dcmcjpeg +e1", "dcmcjpeg +eb"]
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damage_gives_a_frame_or_a_reason_free_of_patient_data(file, command):
    frames = smooth_frames(1, 8, 8).astype(np.uint16) * 257
    intact = dcmtk(command, write(file, frames)).read_bytes()

    @given(st.dictionaries(st.integers(132, len(intact) - 1), st.integers(0, 255), max_size=4))
    def check(changes):
        file.write_bytes(bytes(changes.get(at, byte) for at, byte in enumerate(intact)))
        try:
            assert first(file).shape[2] == 3
        except (UndecodableError, TooLargeError) as failure:
            assert "Secret" not in str(failure)
            assert file.name not in str(failure)

    check()
