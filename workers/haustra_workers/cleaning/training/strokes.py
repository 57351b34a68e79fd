"""Train the stroke network, and write the weights that Haustra ships.

python -m haustra_workers.cleaning.training.strokes STILLS CJK_FONT
"""

import argparse
import warnings
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from haustra_workers.cleaning.strokes import CELL, WEIGHTS
from haustra_workers.cleaning.training.examples import HEIGHT, WIDTH, Example, Still, random_example
from haustra_workers.cleaning.training.stroke_network import StrokeNetwork
from haustra_workers.progress import progress_bar
from haustra_workers.training.muon import Muon

_STEPS, _BATCH = 4000, 16
_RATE, _DECAY = 0.012, 0.02
_WARM_UP = 40
_REMEMBERED = 4000
_SAVED_EVERY = 250


def train(stills: Sequence[Still], cjk_font: Path, steps: int) -> None:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    network = StrokeNetwork().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = Muon(network.parameters(), _RATE, _DECAY)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / _WARM_UP, 1 - step / steps)
    )
    recent: deque[Example] = deque(maxlen=_REMEMBERED)
    with progress_bar() as bar:
        for step in bar.track(range(1, steps + 1), description="Training"):
            # An example takes longer to make than to learn from, so half of a batch is old.
            batch = [random_example(rng, stills, cjk_font) for _ in range(_BATCH // 2)]
            recent.extend(batch)
            batch += [recent[index] for index in rng.integers(len(recent), size=len(batch))]
            optimiser.zero_grad()
            torch.autograd.backward(_loss(network.train(), batch))
            optimiser.step()
            schedule.step()
            if step % _SAVED_EVERY == 0 or step == steps:
                _save(network)


def _loss(network: nn.Module, batch: Sequence[Example]) -> Tensor:
    layers = torch.from_numpy(np.stack([one.layers for one in batch])).permute(0, 3, 1, 2)
    written = torch.from_numpy(np.stack([one.written for one in batch]))
    scored = torch.from_numpy(np.stack([one.scored for one in batch])).float()
    with torch.autocast("cpu", torch.bfloat16):
        logits = network(layers.bfloat16())[:, 0]
    return functional.binary_cross_entropy_with_logits(
        logits.float(), functional.avg_pool2d(written, CELL), functional.avg_pool2d(scored, CELL)
    )


def _save(network: nn.Module) -> None:
    # Tracing is deprecated, but takes one second.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            nn.Sequential(network, nn.Sigmoid()).eval(),
            (torch.zeros(1, 6, HEIGHT, WIDTH),),
            WEIGHTS,
            input_names=["layers"],
            dynamic_axes={"layers": {2: "height", 3: "width"}},
            dynamo=False,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stills", type=Path, help="A folder of Kvasir's JPEG stills.")
    parser.add_argument("cjk_font", type=Path, help="A font with Chinese, Japanese and Korean.")
    parser.add_argument("--steps", type=int, default=_STEPS)
    options = parser.parse_args()
    stills = [Still.read(path) for path in sorted(options.stills.glob("*.jpg"))]
    train(stills, options.cjk_font, options.steps)


if __name__ == "__main__":
    main()
