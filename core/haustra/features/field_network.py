"""Run the small network that tells an endoscope's image from the rest of a tower's screen.

`haustra_workers.training.field_of_view` defines it, and trains it on rendered screens alone.
"""

from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from haustra.arrays import F32, U8
from haustra.onnx_sessions import open_session

GRAPH = Path(__file__).with_name("field_network.onnx")
ROWS, COLUMNS = 192, 256
"""Every frame is stretched to this size."""


def tissue_and_overlay(small: U8) -> F32:
    """(2, ROWS, COLUMNS) logits for a frame's `network_input`.

    The first map is of tissue. The second is of insets and bars, and holds only inside the field.
    """
    [logits] = _session().run(None, {"rgb": small[None]})
    return np.asarray(logits[0], np.float32)


def network_input(rgb: U8) -> U8:
    # Averaging all of a large frame's pixels would take longer than the network does.
    double = cv2.resize(rgb, (2 * COLUMNS, 2 * ROWS), interpolation=cv2.INTER_LINEAR)
    return np.asarray(cv2.resize(double, (COLUMNS, ROWS), interpolation=cv2.INTER_AREA), np.uint8)


@cache
def _session() -> Any:
    return open_session(GRAPH.read_bytes(), threads=1)
