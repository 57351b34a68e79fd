"""Everything that decides a training run's result."""

from dataclasses import dataclass
from pathlib import Path

from haustra.errors import InvalidInputError
from haustra.synthetic import FIRST_HELD_OUT_SEED

MAX_FRAMES = 1_000_000
MAX_SEED = FIRST_HELD_OUT_SEED // MAX_FRAMES - 1
MAX_SIZE = 1024


@dataclass(frozen=True)
class Plan:
    network: str
    size: int
    """The side of the square frames, in pixels."""
    frames: int
    """How many frames to render, or the most to take from `data`."""
    steps: int
    batch: int
    seed: int = 0
    data: Path | None = None
    """A folder of colour and depth pairs, to use in place of rendered frames."""
    bright_is_near: bool = False
    """Whether the depth files in `data` are brighter where nearer."""

    def __post_init__(self) -> None:
        limits = {
            "size": (32, MAX_SIZE),
            "frames": (1, MAX_FRAMES),
            "steps": (1, 10**9),
            "batch": (2, 4096),
            "seed": (0, MAX_SEED),
        }
        for name, (least, most) in limits.items():
            if not least <= getattr(self, name) <= most:
                raise InvalidInputError(f"The {name} must be from {least} to {most:,}.")

    def frame_seed(self, number: int) -> int:
        """The seed of one frame. Runs with different seeds share no frame."""
        return self.seed * MAX_FRAMES + number
