"""Choosing a clip's key frames: the sharpest of each view that it dwells on.

The clip is cut into stretches, and one frame of each is summarised. Those that show the same view
form a run, whose best is a key frame unless a recent one shows that view too.
"""

import math

from pydantic import BaseModel

from haustra.errors import InvalidInputError
from haustra.features.frame_summary import HEIGHT, FrameSummary, summarise
from haustra.features.quality import GOOD
from haustra_dicom.pixels.frames import Frames

MOST = 600
"""Key frames of one clip."""
_STRETCHES = 150
_USUAL_RATE = 25
_SHORTEST_RUN_SECONDS = 1 / 3
_SHARP = 0.75
"""Once a frame of this quality is found, the rest of its stretch is not tried."""
_FRAMES_TRIED = 4
_REMEMBERED = 24
_BETTER = 1.1
"""How much more merit takes the place of a key frame, when its view comes again."""


class KeyFrameProgress(BaseModel):
    """The whole state between stretches, so that pausing the work does not change the result."""

    next: int = 1
    """The first frame of the next stretch."""
    earlier: list[int] = []
    recent: list[FrameSummary] = []
    """With `earlier`, the key frames so far."""
    run: tuple[FrameSummary, FrameSummary] | None = None
    """Its first frame and its best."""
    poor: FrameSummary | None = None
    """The best of the poor frames, for a clip that has no other."""
    trouble: str | None = None
    """The first reason why frames were passed over."""

    def advance(self, frames: Frames) -> None:
        """Consider the next stretch."""
        stretch = self._stretch(frames)
        self.next = stretch.stop
        if not (best := self._best_of(frames, stretch)):
            return
        if best.quality < GOOD:
            self.poor = best if not self.poor or best.merit > self.poor.merit else self.poor
            return
        if self.run:
            first, leader = self.run
            shortest = max((frames.rate or 0) * _SHORTEST_RUN_SECONDS, frames.count / (MOST - 1))
            if best.number - first.number < shortest or best.shows_the_same_as(first):
                self.run = first, best if best.merit > leader.merit else leader
                return
            self._keep(leader)
        self.run = best, best

    def pass_over(self, frames: Frames) -> range:
        """Leave the next stretch undecoded, with the frames that may follow from it."""
        passed = range(self.next, frames.start_from(self._stretch(frames).stop))
        self.next = passed.stop
        return passed

    def finish(self) -> list[int]:
        if self.run:
            self._keep(self.run[1])
            self.run = None
        kept = self.recent or ([self.poor] if self.poor else [])
        return sorted([*self.earlier, *(each.number for each in kept)])

    def _stretch(self, frames: Frames) -> range:
        """From a tenth of a second to a second. With no frame rate, frames may be unrelated."""
        rate = frames.rate or _USUAL_RATE
        if frames.rate:
            length = math.ceil(min(max(frames.count / _STRETCHES, rate / 10), rate))
        else:
            length = math.ceil(min(frames.count / MOST, rate))
        # A frame that follows from no other costs a fraction of the rest to decode.
        first = frames.start_from(self.next)
        first = first if first < min(self.next + length, frames.count) else self.next
        return range(first, min(first + length, frames.count + 1))

    def _best_of(self, frames: Frames, stretch: range) -> FrameSummary | None:
        seen = []
        for number in stretch[:: math.ceil(len(stretch) / _FRAMES_TRIED)]:
            try:
                seen.append(summarise(number, frames.rgb(number, HEIGHT)))
            except InvalidInputError as error:
                self.trouble = self.trouble or str(error)
            if seen and seen[-1].quality >= _SHARP:
                break
        return max(seen, key=lambda each: (each.quality >= GOOD, each.merit), default=None)

    def _keep(self, new: FrameSummary) -> None:
        for at, old in enumerate(self.recent):
            if new.shows_the_same_as(old):
                if new.merit > _BETTER * old.merit:
                    # The layout stays, or a slow pan would carry one key frame along with it.
                    self.recent[at] = FrameSummary(new.number, new.quality, new.merit, old.layout)
                return
        self.recent.append(new)
        if len(self.recent) > _REMEMBERED:
            self.earlier.append(self.recent.pop(0).number)
