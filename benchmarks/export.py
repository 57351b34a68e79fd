"""Research export

Kvasir-SEG's frames, set in a tower's 1920×1080 layout, are exported by `haustra export`, timed from
its start to its exit, and by a running worker, timed from the request to the end of the download.
They are indexed beforehand. The plain script reads each with pydicom, crops to the largest lit
contour with OpenCV, blanks what RapidOCR reads there, and writes the picture and its mask as PNG.
It runs on every core, and its start is not counted. It pools nothing over an exam, and makes no
depth, features or check for duplicates; Haustra's times include all of those.
"""

import argparse
import shutil
import time

import cv2
import numpy as np
from pydicom import dcmread
from rapidocr import RapidOCR

from benchmarks.report import say, seconds, table
from benchmarks.servers import hd_stills, new_deployment
from tests.harness.exporting import rows
from tests.harness.in_process import put

PLAIN_FRAMES = 8


def plain_rate(files, folder, **options):
    ocr = RapidOCR(params={"Global.log_level": "error"})

    def export(path):
        bgr = cv2.cvtColor(dcmread(path).pixel_array, cv2.COLOR_RGB2BGR)
        lit = np.uint8(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY) > 20)
        contours, _ = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        field = max(contours, key=cv2.contourArea)
        x, y, width, height = cv2.boundingRect(field)
        mask = cv2.fillPoly(np.zeros((height, width), np.uint8), [field - (x, y)], 255)
        crop = bgr[y : y + height, x : x + width]
        if (boxes := ocr(crop, **options).boxes) is not None:
            cv2.fillPoly(mask, np.int32(boxes), 0)
        cv2.imwrite(folder / f"{path.stem}.png", cv2.bitwise_and(crop, crop, mask=mask))
        cv2.imwrite(folder / f"{path.stem}-mask.png", mask)

    export(files[0])
    return len(files) / sum(seconds(export, path) for path in files)


def through_api(server, count):
    export = server.post("/exports").json()
    while export["state"] in ("queued", "running"):
        time.sleep(0.2)
        export = server.get(f"/exports/{export['id']}").json()
    address = f"{server.url}/api/v1/exports/{export['id']}/download"
    with server.http.get(address, stream=True) as answer:
        assert answer.ok and export["frames"] == count, export
        with (server.folder / "export.zip").open("wb") as file:
            shutil.copyfileobj(answer.raw, file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=10, help="The usual number of frames.")
    usual = parser.parse_args().frames
    files, rates = hd_stills(10 * usual), {"`haustra export`": [], "The API": []}
    with new_deployment("Embedded") as server:
        some = files[:: max(len(files) // min(usual, PLAIN_FRAMES), 1)]
        plain = plain_rate(some, server.folder)
        detecting = plain_rate(some, server.folder, use_cls=False, use_rec=False)
        server.start()
        for count in usual, len(files):
            for path in files[:count]:
                put(server.archive, path.read_bytes())
            server.settle()
            out = server.folder / f"out-{count}"
            times = (
                seconds(server.run, "export", out, "--project", "bench"),
                seconds(through_api, server, count),
            )
            for cells, taken in zip(rates.values(), times, strict=True):
                cells.append(f"{count / taken:.2f} ({count / taken / plain:.1f}×)")
            say(rates)
        exported = len(rows(out, "manifest"))
    table(
        ["Frames a second", f"{usual} frames", f"{len(files)} frames"],
        [
            ["The plain script", f"{plain:.2f}", f"{plain:.2f}"],
            ["The same with the detector alone", f"{detecting:.2f}", f"{detecting:.2f}"],
            *([name, *cells] for name, cells in rates.items()),
        ],
    )
    print(f"The plain script is timed on {len(some)} frames, spread over the larger set.")
    print(f"Haustra exported {exported} of the {len(files)}, and left the rest out.")


if __name__ == "__main__":
    main()
