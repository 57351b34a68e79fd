"""What the cleaner leaves of planted writing, of real polyps, and of views outside the body.

    HAUSTRA_TEST_DATA=FOLDER python -m benchmarks.cleaning --cjk-font FILE --faces FOLDER

docs/evaluation/de-identification.md has the method and the figures.
"""

import argparse
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib import cbook
from PIL import Image

from benchmarks.report import table, track
from harness import outside_body, planting
from haustra import synthetic
from haustra.cleaning.pooled_overlays import Pool, Pooled
from haustra.features.image_files import decode_picture, encode_jpeg
from haustra_dicom.pixels.frames import read_frames
from haustra_workers.cleaning.cleaner import networks

_PARTS = "planted", "unplanted", "outside"
_NOT_ENDOSCOPY = "US1_UNCR", "OBXXXX1A", "color-pl", "SC_rgb"
_TUNING_VIDEO, _TUNING_PHOTOGRAPHS = 165, 28


def picture(path):
    return decode_picture(path.read_bytes())


def share(part, whole):
    return np.count_nonzero(part & whole) / max(1, np.count_nonzero(whole))


def stills(data, tuning):
    """Each set's tuning half, or its other half."""
    kvasir, bkai, video = (
        sorted(data.glob(f"{name}/images/*.jpg")) for name in ("kvasir", "bkai", "clinicdb")
    )
    half = slice(0 if tuning else 1, None, 2)
    video = video[:_TUNING_VIDEO] if tuning else video[_TUNING_VIDEO:]
    return {"Kvasir-SEG": kvasir[half], "BKAI": bkai[half], "ClinicDB": video[::2]}


def mixed(sets, rng):
    paths = [path for paths in sets.values() for path in paths]
    return [paths[index] for index in rng.permutation(len(paths))]


def alone(rgb, rng):
    """A frame saved as JPEG, and its findings, with no other frame to pool with."""
    rgb = decode_picture(encode_jpeg(rgb, int(rng.integers(75, 96))))
    return rgb, Pooled(networks(None).examine(rgb), [])


def keep_picture(folder, name, rgb, shown):
    if folder:
        Image.fromarray(rgb * shown[..., None]).save(folder / f"{name}.jpg", quality=95)


def report_planted(paths, rng, options):
    fonts = planting.TUNING_FONTS if options.tuning else planting.REPORT_FONTS
    kinds = [
        ("Ten inks", planting.lone_frame, fonts, options.frames),
        ("Small print", planting.small_print_frame, fonts, options.frames // 6),
    ]
    if options.cjk_font:
        kinds.append(("CJK names", planting.cjk_frame, options.cjk_font, options.frames // 6))
    rows, leaks = [], []
    for title, plant, font, count in kinds:
        leaked, held, kept = 0, 0, []
        for number, path in enumerate(track(paths[:count], title)):
            canvas, overlay = plant(picture(path), number, rng, font)
            rgb, pooled = alone(canvas.rgb, rng)
            shown = pooled.shown(*rgb.shape[:2])
            held += not shown.any()
            kept.append(share(shown, canvas.tissue))
            if left := share(shown, canvas.glyphs):
                leaked += 1
                doubt = pooled.findings.doubt
                size = f"{overlay.size:.1%}"
                leaks.append([title, number, overlay.ink, size, f"{left:.1%}", f"{doubt:.2f}"])
                keep_picture(options.keep, f"{title} {number}", rgb, shown)
        rows.append([title, len(kept), leaked, held, f"{np.median(kept):.1%}"])
    table(["Lone frames", "Frames", "With a planted pixel left", "Held back", "Tissue kept"], rows)
    table(["Set", "Frame", "Ink", "Size", "Planted pixels left", "Doubt"], leaks)


def report_unplanted(sets, options):
    rows, losses = [], []
    for name, paths in sets.items():
        found, layouts = {}, defaultdict(list)
        for path in track(paths[: options.frames], name):
            rgb = picture(path)
            one = networks(None).examine(rgb)
            found[path] = rgb.shape, one
            if not one.held_back:
                layouts[rgb.shape].append(Pool.of_frame(one.written, one.field, rgb.shape).votes)
        pools = {shape: [Pool(len(votes), sum(votes))] for shape, votes in layouts.items()}
        held, kept = 0, []
        for path, (shape, one) in found.items():
            shown = Pooled(one, pools.get(shape, [])).shown(*shape[:2])
            polyp = picture(next(path.parents[1].glob(f"masks/{path.stem}.*")))[..., 0] > 64
            held += not shown.any()
            kept.append(share(shown, polyp))
            if kept[-1] < 0.9:
                losses.append([path.name, f"{kept[-1]:.0%}", one.held_back or ""])
            if options.keep:
                keep_picture(options.keep, f"{name} {path.stem}", picture(path), shown)
        doubt = np.median([one.doubt for _, one in found.values()])
        rows.append([name, len(kept), held, np.sum(np.array(kept) >= 0.9), f"{doubt:.2f}"])
    table(["As they are", "Frames", "Held back", "Keep 90% of their polyp", "Median doubt"], rows)
    table(["Frame", "Polyp kept", "Held back"], losses)


def report_outside(data, paths, rng, options):
    faces = [Path(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))]
    faces = [
        picture(path) for path in (sorted(options.faces.iterdir()) if options.faces else faces)
    ]
    canvases = [planting.as_it_is(picture(path)) for path in paths[: options.frames // 12]]
    pairs = [(faces[number % len(faces)], canvas) for number, canvas in enumerate(canvases)]
    kinds = {
        "A warm, blurred face": (outside_body.close_face(*pair, rng) for pair in pairs),
        "A face inset": (outside_body.face_inset(*pair, rng) for pair in pairs),
        "A wristband": (outside_body.wristband(canvas, rng) for canvas in canvases),
        "Not endoscopy": _not_endoscopy(data, options),
    }
    rows = []
    for title, views in kinds.items():
        left, at_a_glance = [], 0
        for number, view in enumerate(track(views, title)):
            rgb, pooled = alone(view.rgb, rng)
            shown = pooled.shown(*rgb.shape[:2])
            left.append((shown & view.glyphs).any())
            at_a_glance += networks(None).mucosa.is_outside_body(rgb, pooled.findings.field)
            if left[-1]:
                keep_picture(options.keep, f"{title} {number}", rgb, shown)
        rows.append([title, len(left), sum(left), at_a_glance])
    table(["Must not leave", "Frames", "With a pixel left", "Outside the body at a glance"], rows)


def _not_endoscopy(data, options):
    """Each as it is, and as an endoscope would show it."""
    paths = sorted(data.glob("ukbench/**/*.jpg"))
    paths = paths[:_TUNING_PHOTOGRAPHS] if options.tuning else paths[_TUNING_PHOTOGRAPHS:]
    others = [next(read_frames(data / "dicom" / f"{name}.dcm", [1])) for name in _NOT_ENDOSCOPY]
    page = planting.report_page(["Name, Given", "ID 12345678"])
    for seed, rgb in enumerate([*map(picture, paths[: options.frames // 8]), *others, page]):
        for view in rgb, synthetic.tower_frame(rgb, seed, [], 768, 576)[0]:
            yield planting.Canvas(view, None, np.ones(view.shape[:2], bool))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="Use the other frames and fonts.")
    parser.add_argument("--frames", type=int, default=240, help="Of the largest sets.")
    parser.add_argument("--seed", type=int, default=3001)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS, help="Default: all.")
    parser.add_argument("--cjk-font", help="A .ttf file. Without it no CJK name is planted.")
    parser.add_argument("--faces", type=Path, help="Pictures of faces. Default: one portrait.")
    parser.add_argument("--keep", type=Path, help="A folder for the stills and for every miss.")
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    data = Path(os.environ["HAUSTRA_TEST_DATA"])
    sets = stills(data, options.tuning)
    if "planted" in options.parts:
        rng = np.random.default_rng([options.seed, 0])
        report_planted(mixed(sets, rng), rng, options)
    if "unplanted" in options.parts:
        report_unplanted({name: sets[name] for name in ("Kvasir-SEG", "BKAI")}, options)
    if "outside" in options.parts:
        rng = np.random.default_rng([options.seed, 1])
        report_outside(data, mixed(sets, rng), rng, options)


if __name__ == "__main__":
    main()
