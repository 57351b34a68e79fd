"""Compiling the search kernels at start-up, so that no user's search waits for the compiler."""

from types import SimpleNamespace

import numpy as np

from haustra.features.colour import colour_of
from haustra.features.keypoints import keypoints_of
from haustra.features.light import LightMode
from haustra.features.record import EMBEDDING_LENGTH, Features
from haustra.features.shape import shape_of
from haustra.features.view import SIZE, FieldOfView, resize
from haustra.index.rows import DTYPES, as_columns
from haustra.search.engine import RANKINGS
from haustra.search.gallery import Gallery
from haustra.search.parameters import Mode, Parameters
from haustra.search.query import Query
from haustra.search.scope import candidates


def warm_up() -> None:
    """Search an archive of one made-up frame in each mode."""
    rgb = resize(np.random.default_rng(0).integers(0, 200, (32, 32, 3), np.uint8), SIZE, SIZE)
    field, depth_map = FieldOfView.whole(SIZE, SIZE), rgb[..., 0].copy()
    embedding = np.full(EMBEDDING_LENGTH, EMBEDDING_LENGTH**-0.5, np.float32)
    row = Features(
        width=SIZE,
        height=SIZE,
        field=field,
        quality=1.0,
        light=LightMode.WHITE,
        depth_map=depth_map,
        shape=shape_of(depth_map),
        embedding=embedding,
        colour=colour_of(rgb, field),
        keypoints=keypoints_of(rgb, field),
    ).to_row()
    keys = dict.fromkeys(["id", "study_id", "patient_id"], 1)
    labels = dict.fromkeys(["date", "time", "device", "procedure"], "")
    # Read-only, as the real columns are: Numba compiles for that separately.
    columns = {
        name: np.frombuffer(values.astype(DTYPES[name].base).tobytes(), DTYPES[name])
        for name, values in as_columns(
            [SimpleNamespace(**row, **keys, **labels, outside_body=False)]
        ).items()
    }
    for mode in Mode:
        parameters = Parameters(mode=mode)
        allowed = candidates(columns, parameters, None)
        gallery = Gallery(columns, allowed, lambda column, _: {1: row[str(column.key)]})
        RANKINGS[mode](Query(1, Features.from_row(row), None), gallery, parameters)
