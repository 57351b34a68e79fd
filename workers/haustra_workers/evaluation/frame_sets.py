"""Grouped frames to evaluate on, from a folder or from the renderer, each loaded when needed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from haustra import synthetic
from haustra.arrays import I32
from haustra_workers.datasets import Frame, read_frame
from haustra_workers.evaluation.groups import GroupedFiles, centre_crop


@dataclass(frozen=True, eq=False)
class FrameSet:
    name: str
    groups: I32
    """(frames,) each frame's group, numbered from 0."""
    load: Callable[[int], Frame]


@dataclass(frozen=True)
class RenderedGroups:
    """Each group is one site. Each of its frames has its own look, and its own camera near by."""

    groups: int
    members: int
    first_seed: int
    any_roll: bool = False

    def frame(self, number: int) -> Frame:
        site = synthetic.random_scene(self.first_seed + number // self.members)
        seed = self.first_seed + number
        roll = np.random.default_rng(seed).uniform(0, 360) if self.any_roll else 0.0
        scene = synthetic.revisit(site, seed, shift=0.1, degrees=5.0, roll=roll)
        picture = synthetic.render(scene, synthetic.random_look(seed), 256)
        return Frame(picture.rgb, picture.depth)


# The sizes of the first paper's two data sets. Published figures rest on these seeds.
RENDERED = {
    "20x10": RenderedGroups(20, 10, synthetic.FIRST_HELD_OUT_SEED + 710_000),
    "28x5": RenderedGroups(28, 5, synthetic.FIRST_HELD_OUT_SEED + 720_000),
    "28x5-roll": RenderedGroups(28, 5, synthetic.FIRST_HELD_OUT_SEED + 720_000, any_roll=True),
}


def rendered_set(name: str) -> FrameSet:
    chosen = RENDERED[name]
    groups = np.arange(chosen.groups, dtype=np.int32).repeat(chosen.members)
    return FrameSet(f"rendered {name}", groups, chosen.frame)


def folder_set(
    name: str, grouped: GroupedFiles, crop: int | None, bright_is_near: bool
) -> FrameSet:
    def load(number: int) -> Frame:
        frame = read_frame(grouped.files[number], bright_is_near)
        if crop is None:
            return frame
        depth = None if frame.depth is None else centre_crop(frame.depth, crop)
        return Frame(centre_crop(frame.rgb, crop), depth)

    return FrameSet(name, grouped.groups, load)
