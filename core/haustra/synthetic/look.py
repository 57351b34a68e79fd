"""How a scene appears, apart from its shape: tissue, what lies on it, the lamp and the sensor."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from haustra.synthetic.noise import Stream, generator, log_uniform

Colour = tuple[float, float, float]
"""Red, green and blue as displayed, about 0 to 1."""

# Mucosa, and the share of light that its vessels pass, under each kind of illumination.
_BLOOD = (0.86, 0.52, 0.55)
_WHITE_LIGHT = ((1.0, 0.6, 0.5), (1.0, 0.64, 0.58), (1.0, 0.57, 0.42), (1.0, 0.66, 0.48))
_OTHER_WHITES = ((1.0, 0.45, 0.33), (1.0, 0.68, 0.36), (0.95, 0.8, 0.6), (0.95, 0.7, 0.72))
_NARROW_BAND = ((0.8, 0.76, 0.62), (0.68, 0.78, 0.7), (0.85, 0.68, 0.55))
_NARROW_BAND_BLOOD = (0.66, 0.52, 0.48)
_STOOL, _CLOT, _FIBRIN = (0.85, 0.66, 0.16), (0.55, 0.08, 0.07), (1.05, 0.95, 0.78)
_INDIGO, _TATTOO, _BILE = (0.25, 0.42, 0.58), (0.3, 0.24, 0.27), (0.5, 0.42, 0.1)
_TOOLS = ((0.9, 0.9, 0.85), (0.5, 0.5, 0.52), (0.2, 0.35, 0.8), (0.2, 0.2, 0.2), (0.3, 0.65, 0.45))


@dataclass(frozen=True)
class Tissue:
    colour: Colour
    blood: Colour
    polyp: Colour
    grain: float
    """The size of the pattern: the length of one tile of texture, in radii of the lumen."""
    vessels: float
    mottling: float
    pits: float
    wetness: float


@dataclass(frozen=True)
class Deposit:
    """Something that colours the wall and leaves its shape alone."""

    colour: Colour
    cover: float
    opacity: float
    softness: float
    pooled: bool
    """Whether it lies in a level pool, or else in patches."""


@dataclass(frozen=True)
class Lamp:
    falloff: float
    """Displayed brightness falls as distance to this power."""
    vignette: float
    slant: float
    """How strongly a surface darkens as it turns away from the lamp."""
    glow: float
    """Light scattered inside the tissue, which keeps a surface seen edge-on from going dark."""
    creases: float
    """How strongly it darkens beside something nearer."""
    warmth: float
    """How much redder shadows are, where light has passed through more tissue."""
    offset: tuple[float, float]
    exposure: float


@dataclass(frozen=True)
class Sensor:
    """Lengths are shares of the frame's side."""

    defocus: float
    motion: float
    sharpening: float
    noise: float
    haze: float
    jpeg_quality: int


@dataclass(frozen=True)
class Look:
    seed: int
    """Places the textures, bubbles and noise."""
    tissue: Tissue
    deposits: tuple[Deposit, ...]
    bubbles: int
    tool: Colour
    lamp: Lamp
    sensor: Sensor


def random_look(seed: int) -> Look:
    """White or narrow-band light, perhaps with dye, stool, blood, fluid, bubbles or blur."""
    rng = generator(Stream.LOOK, seed)
    return Look(
        seed=seed,
        tissue=_tissue(rng),
        deposits=tuple(_deposit(rng) for _ in range(rng.choice(3, p=(0.45, 0.4, 0.15)))),
        bubbles=int(rng.integers(3, 40)) if rng.random() < 0.12 else 0,
        tool=_pick(rng, _TOOLS, 0.08),
        lamp=_lamp(rng),
        sensor=_sensor(rng),
    )


def clean_look(seed: int) -> Look:
    """A well-prepared bowel in sharp white light."""
    rng = generator(Stream.LOOK, seed)
    colour = _pick(rng, _WHITE_LIGHT, 0.025)
    tissue = Tissue(
        colour=colour,
        blood=_BLOOD,
        polyp=(colour[0], colour[1] * rng.uniform(0.8, 0.95), colour[2] * rng.uniform(0.82, 0.95)),
        grain=rng.uniform(1.6, 2.2),
        vessels=rng.uniform(0.5, 0.9),
        mottling=rng.uniform(0.04, 0.07),
        pits=rng.uniform(0.2, 0.4),
        wetness=rng.uniform(0.6, 1.0),
    )
    lamp = Lamp(
        falloff=rng.uniform(0.7, 0.85),
        vignette=0.4,
        slant=0.65,
        glow=0.5,
        creases=0.45,
        warmth=0.2,
        offset=(0.05, -0.05),
        exposure=rng.uniform(0.86, 0.96),
    )
    sensor = Sensor(defocus=0, motion=0, sharpening=0.3, noise=0.004, haze=0.01, jpeg_quality=98)
    return Look(seed, tissue, deposits=(), bubbles=0, tool=_TOOLS[0], lamp=lamp, sensor=sensor)


def _pick(rng: Generator, colours: tuple[Colour, ...], jitter: float) -> Colour:
    red, green, blue = np.exp(rng.normal(0, jitter, 3)) * colours[rng.integers(len(colours))]
    return float(red), float(green), float(blue)


def _tissue(rng: Generator) -> Tissue:
    light = rng.choice(3, p=(0.55, 0.3, 0.15))
    colour = _pick(rng, (_WHITE_LIGHT, _OTHER_WHITES, _NARROW_BAND)[light], 0.05)
    # Polyps are darker than their wall as often as paler, so brightness does not give them away.
    tone, flush = rng.uniform(0.7, 1.15), rng.uniform(0.7, 1.15)
    return Tissue(
        colour=colour,
        blood=_NARROW_BAND_BLOOD if light == 2 else _BLOOD,
        polyp=(colour[0] * tone, colour[1] * tone * flush, colour[2] * tone * flush),
        grain=log_uniform(rng, 1.4, 4.0),
        vessels=max(0.0, rng.uniform(-0.25, 1.1)),
        mottling=log_uniform(rng, 0.015, 0.14),
        pits=rng.uniform(0, 0.8) ** 2,
        wetness=max(0.0, rng.uniform(-0.25, 1.3)),
    )


def _deposit(rng: Generator) -> Deposit:
    pooled = rng.random() < 0.25
    pools, patches = (_STOOL, _BILE, _INDIGO, _CLOT), (_STOOL, _STOOL, _FIBRIN, _TATTOO)
    return Deposit(
        colour=_pick(rng, pools if pooled else pools + patches, 0.1),
        cover=log_uniform(rng, 0.03, 0.4),
        opacity=rng.uniform(0.35, 0.9),
        softness=log_uniform(rng, 0.1, 1.2),
        pooled=pooled,
    )


def _lamp(rng: Generator) -> Lamp:
    return Lamp(
        falloff=rng.uniform(0.4, 1.1),
        vignette=rng.uniform(0, 0.8),
        slant=rng.uniform(0.25, 0.8),
        glow=log_uniform(rng, 0.15, 1.2),
        creases=rng.uniform(0, 0.8),
        warmth=rng.uniform(-0.05, 0.35),
        offset=(rng.normal(0, 0.1), rng.normal(0, 0.1)),
        exposure=rng.uniform(0.55, 1.15),
    )


def _sensor(rng: Generator) -> Sensor:
    return Sensor(
        defocus=rng.uniform(0.002, 0.009) if rng.random() < 0.2 else 0.0,
        motion=rng.uniform(0.01, 0.04) if rng.random() < 0.1 else 0.0,
        sharpening=max(0.0, rng.uniform(-0.5, 1.0)),
        noise=log_uniform(rng, 0.002, 0.02),
        haze=rng.uniform(0, 0.3) ** 2,
        jpeg_quality=int(rng.integers(60, 99)),
    )
