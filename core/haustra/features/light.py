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
    sample = view.rgb[::4, ::4][view.mask[::4, ::4]]
    red, green, blue = np.ascontiguousarray(sample.T, np.float32)
    # Shadows and highlights have no colour of their own.
    coloured = (red + green + blue > 180) & (np.minimum(red, blue) < 200)
    red, green, blue = red[coloured], green[coloured], blue[coloured]
    if len(red) < 0.1 * len(sample) or not len(red):
        return LightMode.WHITE
    if np.mean((blue > 1.05 * red) & (blue > green)) > 0.06:
        return LightMode.DYE
    # Bile is green too, but has little blue. A lesion is brown, and may fill most of the view.
    greenness = np.where(blue > 0.6 * green, green / (red + 1), 0)
    if np.mean(greenness > 0.9) > 0.5 or np.mean(greenness > 1) > 0.1:
        return LightMode.NARROW_BAND
    return LightMode.WHITE
