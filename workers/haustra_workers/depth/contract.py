"""What every depth estimator gives its caller."""

from dataclasses import dataclass
from typing import Protocol

from haustra.arrays import F32, U8


@dataclass(frozen=True, eq=False)
class Estimates:
    depth: F32
    """(N, h, w) relative depth, larger when farther. Each view has its own scale and shift."""
    embedding: F32 | None
    """(N, 384) appearance, of unit length, from the estimators whose forward pass yields it."""


class DepthEstimator(Protocol):
    @property
    def size(self) -> int:
        """The side of the square views that it takes, in pixels."""

    @property
    def fingerprint(self) -> str:
        """Names the exact weights: the same on CPU and GPU, and wherever the files lie."""

    @property
    def device(self) -> str:
        """Where it runs: "cpu" or "cuda"."""

    def estimate(self, views: U8) -> Estimates:
        """Estimate depth for (N, size, size, 3) RGB views."""
