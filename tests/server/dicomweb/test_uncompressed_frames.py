"""WADO-RS: whoever reads uncompressed frames as their metadata describes them sees the picture."""

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, FileMetaDataset, dcmread, uid
from pydicom.pixels import apply_color_lut, convert_color_space

from harness import dcmtk
from harness.dicomweb import OCTETS, PLAIN, address, parts, serve
from harness.objects import encoded, image, multi_frame, rendered, saved
from haustra_dicom.pixels.frames import read_frames

pytestmark = pytest.mark.slow

PICTURE = np.array(Image.fromarray(rendered(0)[64:128, 64:128]).resize((48, 34)))
YBR = convert_color_space(PICTURE, "RGB", "YBR_FULL")
NATIVE_COLOURS = {"MONOCHROME1", "MONOCHROME2", "PALETTE COLOR", "RGB", "YBR_FULL", "YBR_FULL_422"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    yield from serve(tmp_path_factory.mktemp("frames"))


def as_described(service, sent, number=1):
    """The metadata, and a frame as pydicom reads it under that metadata."""
    for level in "Study", "Series", "SOP":
        setattr(sent, f"{level}InstanceUID", uid.generate_uid())
    uids = service.put(encoded(sent))
    [metadata] = service.ask(address(uids, "/metadata")).json
    pixel_module = {tag: value for tag, value in metadata.items() if tag.startswith("0028")}
    described = Dataset.from_json(
        pixel_module, lambda uri: service.client.retrieve_bulkdata(uri)[0]
    )
    accept = f"multipart/related; type={OCTETS}"
    [(_, frame)] = parts(service.ask(address(uids, f"/frames/{number}"), accept))

    assert described.PhotometricInterpretation in NATIVE_COLOURS
    halved = described.PhotometricInterpretation == "YBR_FULL_422"
    samples = described.Rows * described.Columns * (2 if halved else described.SamplesPerPixel)
    assert len(frame) == samples * described.BitsAllocated // 8
    described.file_meta = FileMetaDataset()
    described.file_meta.TransferSyntaxUID = PLAIN
    described.NumberOfFrames, described.PixelData = 1, frame + bytes(len(frame) % 2)
    return described, described.pixel_array


def difference(ours, theirs):
    return np.abs(ours.astype(int) - theirs).mean()


@pytest.mark.parametrize(
    ("converter", "colour", "planar"),
    [
        ("dcmcjpeg +eb +s2", "YBR_FULL_422", 0),
        ("dcmcjpeg +eb +s4", "YBR_FULL", 0),
        ("dcmcjpeg +eb +cr", "RGB", 0),
        ("dcmcjpeg", "RGB", 0),
        ("dcmcjpls", "RGB", 0),
        ("dcmcrle", "RGB", 0),
        # Headers as towers write them, which are not always those of the compressed frame.
        ("dcmcjpeg +eb +s2", "RGB", 0),
        ("dcmcjpeg +eb +s4", "YBR_FULL", 1),
        ("dcmcjpeg +eb +cr", "YBR_FULL_422", 0),
        ("dcmcjpls", "RGB", 1),
        ("dcmcrle", "RGB", 1),
    ],
)
def test_compressed_colour(service, tmp_path, converter, colour, planar):
    [plain] = saved(tmp_path, multi_frame([PICTURE[::-1], PICTURE]))
    assert dcmtk.run(*converter.split(), plain, tmp_path / "other").returncode == 0
    sent = dcmread(tmp_path / "other")
    sent.PhotometricInterpretation, sent.PlanarConfiguration = colour, planar
    described, rgb = as_described(service, sent, 2)
    assert described.PhotometricInterpretation == colour
    assert difference(rgb, PICTURE) <= (2 if "+eb" in converter else 0)


def test_lossless_ybr_keeps_its_samples(service):
    sent = multi_frame([YBR])
    sent.PhotometricInterpretation = "YBR_FULL"
    sent.compress(uid.RLELossless, YBR)
    assert as_described(service, sent)[0].PixelData == YBR.tobytes()


@pytest.mark.parametrize("colour", ["YBR_RCT", "RGB"])
def test_jpeg_2000s_own_transform_is_described_as_undone(service, colour):
    sent = multi_frame([PICTURE])
    sent.PhotometricInterpretation = colour
    sent.compress(uid.JPEG2000Lossless, PICTURE)
    assert np.array_equal(as_described(service, sent)[1], PICTURE)


@pytest.mark.parametrize(("width", "planar"), [(47, 0), (48, 1)])
def test_an_odd_width_and_planes_cannot_share_chroma(service, width, planar):
    sent = image(PICTURE[:, :width].copy(), PlanarConfiguration=planar)
    described, rgb = as_described(service, sent)
    assert described.PhotometricInterpretation == "YBR_FULL"
    assert difference(rgb, PICTURE[:, :width]) <= 2


def test_chroma_that_a_decompressor_restored_under_the_old_label(service):
    sent = multi_frame([YBR[::-1], YBR])
    sent.PhotometricInterpretation = "YBR_FULL_422"
    assert difference(as_described(service, sent, 2)[1], PICTURE) <= 1


@pytest.mark.parametrize("colour", ["MONOCHROME1", "MONOCHROME2", "PALETTE COLOR"])
def test_single_samples_stay_as_they_are(service, colour):
    sent, samples = multi_frame([PICTURE]), PICTURE[..., 0].copy()
    sent.set_pixel_data(samples, colour, 8)
    table = np.arange(256, dtype="<u2")[::-1] * 257
    for channel in "Red", "Green", "Blue":
        sent.add_new(f"{channel}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        sent.add_new(f"{channel}PaletteColorLookupTableData", "OW", table.tobytes())
    sent.compress(uid.RLELossless, samples)
    described, back = as_described(service, sent)
    assert described.PhotometricInterpretation == colour
    assert np.array_equal(apply_color_lut(back, described)[..., 0], table[samples])


def test_a_frame_of_another_size_than_its_metadata_is_refused(service):
    sent = image(PICTURE[:20].copy(), "another size", Rows=34)
    answer = service.ask(address(service.put(sent), "/frames/1"), OCTETS)
    assert answer.status_code == 422
    assert "48×20" in answer.json["detail"]


def test_real_files(service, test_data):
    small = [path for path in (test_data / "dicom").glob("*.dcm") if path.stat().st_size < 300_000]
    assert len(small) > 30
    for path in small:
        described, samples = as_described(service, dcmread(path))
        bits = described.BitsStored
        if described.PhotometricInterpretation == "PALETTE COLOR":
            samples = apply_color_lut(samples, described)
            bits = 8 * samples.itemsize
        # Chroma that is halved again blurs the edges of colour bars.
        allowed = 3 if described.PhotometricInterpretation.startswith("YBR") else 0
        assert difference(samples >> (bits - 8), *read_frames(path, [1])) <= allowed, path.name
