"""Tell white light from narrow-band imaging and from dye, by the tissue's colour."""

from enum import StrEnum

import numpy as np

from haustra.features.view import View


class LightMode(StrEnum):
    WHITE = "white"
    NARROW_BAND = "narrow-band"
    DYE = "dye"


def light_mode(view: View) -> LightMode:
    """Mucosa is red to yellow in white light, grey-green in narrow-band, and blue where dyed."""
    rgb = view.rgb[::4, ::4][view.mask[::4, ::4]].astype(np.float32)
    # Shadows and highlights have no colour of their own.
    red, green, blue = rgb[(rgb.max(axis=1) > 40) & (rgb.min(axis=1) < 220)].T
    if not len(red):
        return LightMode.WHITE
    if np.mean((blue > 1.08 * red) & (blue > 0.97 * green)) > 0.08:
        return LightMode.DYE
    if np.mean((green > 0.88 * red) & (blue > 0.6 * green)) > 0.5:
        return LightMode.NARROW_BAND
    return LightMode.WHITE
