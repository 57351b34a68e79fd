"""The header values that may leave the hospital.

A name or an ID can be typed into any field, and can be made to fit any pattern. So no text is
copied: a value only picks a word from a list here, and anything else is left out.
"""

import re
from dataclasses import dataclass

_MODELS = {
    "Olympus": "CV-140 CV-145 CV-150 CV-160 CV-165 CV-170 CV-180 CV-190 CV-240 CV-260 CV-260SL "
    "CV-290 CV-1500 OTV-S190 OTV-S200 OTV-S300",
    "Fujifilm": "EP-6000 EP-8000 EPX-2500 EPX-3500HD EPX-4400 EPX-4450HD VP-3500HD VP-4400 "
    "VP-4450HD VP-7000",
    "Pentax": "EPK-1000 EPK-3000 EPK-i5000 EPK-i5500c EPK-i7000 EPK-i7010 EPK-i8020c",
    "Karl Storz": "IMAGE1",
    "SonoScape": "HD-350 HD-500 HD-550",
    "Aohua": "AQ-100 AQ-200 AQ-300",
    "Ambu": "aBox aView",
    "Boston Scientific": "EXALT SpyGlass",
    "Medtronic": "PillCam",
    "Richard Wolf": "",
    "Stryker": "",
}
_OTHER_NAMES = {"Fujifilm": "Fujinon", "Medtronic": "Given Imaging"}


@dataclass(frozen=True)
class Device:
    """Either is empty where it is not on the list."""

    manufacturer: str = ""
    model: str = ""

    def __str__(self) -> str:
        return f"{self.manufacturer} {self.model}".strip()


def device(text: str) -> Device:
    """The known maker that a series' manufacturer and model start with, and its known model."""
    for maker, models in _MODELS.items():
        if any(re.match(_pattern(name), text) for name in (maker, _OTHER_NAMES.get(maker, maker))):
            named = (model for model in models.split() if re.search(_pattern(model), text))
            return Device(maker, next(named, ""))
    return Device()


def sex(text: str) -> str:
    """M, F or O (PS3.3 C.7.1.1), or empty."""
    return {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O"}.get(text.strip().upper(), "")


def _pattern(name: str) -> str:
    """The name as whole words, in any case and however its parts are joined."""
    return rf"(?i)(?<![^\W_]){'[ _-]?'.join(re.split('[ -]', name))}(?![^\W_])"
