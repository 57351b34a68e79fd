"""From decoded frames to their features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from haustra.arrays import U8
from haustra.errors import ModelError
from haustra.features.colour import Colour, colour_of
from haustra.features.depth_map import normalise
from haustra.features.field_of_view import find_field_of_view
from haustra.features.keypoints import Keypoints, keypoints_of
from haustra.features.light import LightMode, light_mode
from haustra.features.quality import quality
from haustra.features.record import EMBEDDING_LENGTH, Features
from haustra.features.shape import shape_of
from haustra.features.view import FieldOfView, View, square_view
from haustra.jobs.feature_versions import fingerprint_for
from haustra_workers.depth import DepthEstimator


@dataclass(frozen=True, eq=False)
class Prepared:
    """All that needs a frame's full pixels, so that a batch need not hold them."""

    width: int
    height: int
    field: FieldOfView
    view: View
    """At the estimator's size."""
    quality: float
    light: LightMode
    colour: Colour
    keypoints: Keypoints


def fingerprint(estimator: DepthEstimator) -> str:
    return fingerprint_for(estimator.fingerprint)


def prepare(rgb: U8, estimator: DepthEstimator, field: FieldOfView | None = None) -> Prepared:
    """Measure an (H, W, 3) RGB frame inside its field of view, or inside the `field` given."""
    field = field or find_field_of_view(rgb)
    standard = square_view(rgb, field)
    return Prepared(
        width=rgb.shape[1],
        height=rgb.shape[0],
        field=field,
        view=square_view(rgb, field, estimator.size),
        quality=quality(standard),
        light=light_mode(standard),
        colour=colour_of(rgb, field),
        keypoints=keypoints_of(rgb, field),
    )


def complete(frames: Sequence[Prepared], estimator: DepthEstimator) -> list[Features]:
    """Add what the network gives, in one batch."""
    if not frames:
        return []
    try:
        estimates = estimator.estimate(np.stack([frame.view.rgb for frame in frames]))
    except Exception as error:  # Every view has one size and type, so no frame is to blame.
        raise ModelError(f"The depth model does not run: {error}") from error
    embeddings = estimates.embedding
    if embeddings is None:
        embeddings = np.zeros((len(frames), EMBEDDING_LENGTH), np.float32)
    features = []
    for frame, depth, embedding in zip(frames, estimates.depth, embeddings, strict=True):
        depth_map = normalise(depth, frame.view.mask)
        features.append(
            Features(
                width=frame.width,
                height=frame.height,
                field=frame.field,
                quality=frame.quality,
                light=frame.light,
                depth_map=depth_map,
                shape=shape_of(depth_map),
                embedding=embedding,
                colour=frame.colour,
                keypoints=frame.keypoints,
            )
        )
    return features
