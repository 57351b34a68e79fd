"""Tell mucosa from a face or a room, by how strange DINOv2 finds it beside rendered mucosa."""

from pathlib import Path

import numpy as np

from haustra.arrays import U8
from haustra.errors import ModelError
from haustra.features.view import FieldOfView, resize, square_view
from haustra_workers.depth.hub import DINOV2, fingerprint_of, model_folder
from haustra_workers.depth.kept_graphs import kept_graph
from haustra_workers.depth.onnx_runtime import open_session

SIZE = 112
STATISTICS = Path(__file__).with_name("mucosa.safetensors")
STRANGEST = 32.0
"""Between the strangest real mucosa and the least strange photograph of the tuning pictures."""


class MucosaCheck:
    def __init__(self, models_dir: Path | None) -> None:
        folder = model_folder(DINOV2, models_dir)
        network = Path(__file__).with_name("mucosa_network.py")
        self.fingerprint = fingerprint_of([folder / "model.safetensors", STATISTICS, network])
        graph = kept_graph(self.fingerprint, lambda: _compile(folder))
        try:
            self._session = open_session(graph, threads=1)
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise ModelError(f"The check for mucosa cannot be loaded ({error}).") from error

    def is_outside_body(self, rgb: U8, field: FieldOfView) -> bool:
        """Of a whole (H, W, 3) frame."""
        return self.strangeness(square_view(rgb, field, SIZE).rgb) > STRANGEST

    def strangeness(self, rgb: U8) -> float:
        """Of an (H, W, 3) view with no border."""
        colour = resize(rgb, SIZE, SIZE).transpose(2, 0, 1)[None]
        inputs = {"colour": np.ascontiguousarray(colour, np.float32) / 255}
        return float(self._session.run(None, inputs)[0][0])


def _compile(folder: Path) -> bytes:
    from haustra_workers.cleaning.mucosa_network import Strangeness
    from haustra_workers.depth.dinov2_runtime import int8_graph

    return int8_graph(Strangeness(folder), SIZE)
