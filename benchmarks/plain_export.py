"""What one would write in place of Haustra's export. It prints its seconds for each frame."""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
from pydicom import dcmread
from rapidocr import RapidOCR


def export(path, folder, ocr, **options):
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--detect-only", action="store_true")
    given = parser.parse_args()
    options = {"use_cls": False, "use_rec": False} if given.detect_only else {}
    ocr = RapidOCR(params={"Global.log_level": "error"})
    export(given.files[0], given.folder, ocr, **options)
    began = time.perf_counter()
    for path in given.files[1:]:
        export(path, given.folder, ocr, **options)
    print((time.perf_counter() - began) / len(given.files[1:]))


if __name__ == "__main__":
    main()
