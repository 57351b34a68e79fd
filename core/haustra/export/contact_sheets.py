"""Sheets of the cleaned pictures, on which a person can check a whole data set for writing."""

import cv2
import numpy as np

from haustra.arrays import U8
from haustra.export.sinks import Sink
from haustra.features.image_files import encode_jpeg
from haustra.features.view import resize

_SIDE, _CAPTION = 384, 24
_ACROSS, _DOWN = 5, 4
_GREY = 40


def preview(rgb: U8) -> bytes:
    """A JPEG that fits a sheet's square."""
    scale = min(_SIDE / max(rgb.shape[:2]), 1)
    height, width = (max(round(side * scale), 1) for side in rgb.shape[:2])
    return encode_jpeg(resize(rgb, width, height))


class ContactSheets:
    def __init__(self, sink: Sink) -> None:
        self._sink, self._written = sink, 0
        self._tiles: list[U8] = []

    def add(self, frame_id: str, jpeg: bytes) -> None:
        rgb = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
        assert rgb is not None
        tile = np.full((_SIDE + _CAPTION, _SIDE + 4, 3), _GREY, np.uint8)
        tile[_CAPTION : _CAPTION + len(rgb), : rgb.shape[1]] = rgb
        cv2.putText(tile, frame_id, (2, _CAPTION - 6), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (220,) * 3)
        self._tiles.append(tile)
        if len(self._tiles) == _ACROSS * _DOWN:
            self.flush()

    def flush(self) -> None:
        tiles, self._tiles = self._tiles, []
        if not tiles:
            return
        across = min(len(tiles), _ACROSS)
        tiles += [np.full_like(tiles[0], _GREY)] * (-len(tiles) % across)
        sheet = np.vstack([np.hstack(tiles[i : i + across]) for i in range(0, len(tiles), across)])
        self._written += 1
        self._sink.add(f"contact_sheets/{self._written:05}.jpg", encode_jpeg(sheet))
