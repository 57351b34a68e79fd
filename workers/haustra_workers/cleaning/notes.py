"""What the survey found, kept in files so that memory does not grow with the frames."""

import hashlib
import threading
from pathlib import Path

import numpy as np

from haustra.arrays import U8, Bools
from haustra.export.cleaned import HeldBack
from haustra.features.view import FieldOfView
from haustra_workers.cleaning.examination import Findings
from haustra_workers.cleaning.pool import Pool


class Notes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pooling = threading.Lock()

    def put(self, frame: str, found: Findings) -> None:
        field, masks = found.field, np.stack([found.blank, found.written, found.doubtful])
        np.savez_compressed(
            self._path("frame", frame),
            numbers=(field.x, field.y, field.mask.shape[1], masks.shape[2]),
            field=_packed(field.mask),
            masks=_packed(masks),
            doubt=found.doubt,
            held_back=found.held_back.name if found.held_back else "",
        )

    def get(self, frame: str) -> Findings:
        with np.load(self._path("frame", frame)) as kept:
            x, y, field_width, width = kept["numbers"].tolist()
            field = FieldOfView(x, y, _unpacked(kept["field"], field_width))
            blank, written, doubtful = _unpacked(kept["masks"], width)
            held_back = HeldBack.__members__.get(str(kept["held_back"]))
            return Findings(field, blank, written, doubtful, float(kept["doubt"]), held_back)

    def add(self, group: str, pool: Pool) -> None:
        with self._pooling:
            if (path := self._path("pool", group)).exists():
                pool += self.pool(group)
            # The fewer the bytes, the sooner they are compressed.
            votes = pool.votes.astype(np.min_scalar_type(pool.frames))
            np.savez_compressed(path, frames=pool.frames, votes=votes)

    def pool(self, group: str) -> Pool:
        with np.load(self._path("pool", group)) as kept:
            return Pool(int(kept["frames"]), kept["votes"].astype(np.int32))

    def _path(self, kind: str, key: str) -> Path:
        return self._folder / f"{kind}-{hashlib.sha256(key.encode()).hexdigest()}.npz"


def _packed(mask: Bools) -> U8:
    return np.packbits(mask, axis=-1)


def _unpacked(bits: U8, width: int) -> Bools:
    return np.unpackbits(bits, axis=-1, count=width).view(np.bool_)
