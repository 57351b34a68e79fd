"""Write the statistics of mucosa that Haustra ships.

python -m haustra_workers.cleaning.training.mucosa STILLS
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from haustra import synthetic
from haustra.arrays import F32, U8
from haustra.features.field_of_view import find_field_of_view
from haustra.features.image_files import decode_picture
from haustra.features.view import square_view
from haustra_workers.cleaning.mucosa import STATISTICS, Statistics, Tokeniser, odd_spots

_STILL_SIDE, _RENDERED_SIDE = 448, 192
_SEEDS = range(128)
_SHRINKAGE = 0.01


def statistics_of(views: Sequence[U8]) -> Statistics:
    """Of whole views, and of the oddest spot of each, which is often an instrument."""
    tokeniser = Tokeniser(None)
    glances = [tokeniser(view) for view in views]
    first = _fitted(glances)
    spots = [odd_spots(view, tokens, first)[0] for view, tokens in zip(views, glances, strict=True)]
    return _fitted(glances + [tokeniser(spot) for spot in spots])


def _fitted(tokens_of_views: Sequence[F32]) -> Statistics:
    tokens = np.concatenate(tokens_of_views)
    covariance = np.cov(tokens.T)
    covariance += _SHRINKAGE * covariance.diagonal().mean() * np.eye(len(covariance))
    whitening = np.linalg.cholesky(np.linalg.inv(covariance))
    return Statistics(tokens.mean(axis=0), whitening.astype(np.float32))


def _view_of(still: Path) -> U8:
    rgb = decode_picture(still.read_bytes())
    return square_view(rgb, find_field_of_view(rgb), _STILL_SIDE).rgb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stills", type=Path, help="A folder of JPEG stills of mucosa.")
    views = [_view_of(path) for path in sorted(parser.parse_args().stills.glob("*.jpg"))]
    for seed in _SEEDS:
        scene, look = synthetic.random_scene(seed), synthetic.random_look(seed)
        views.append(synthetic.render(scene, look, _RENDERED_SIDE).rgb)
    found = statistics_of(views)
    save_file({"mean": found.mean, "whitening": found.whitening.astype(np.float16)}, STATISTICS)


if __name__ == "__main__":
    main()
