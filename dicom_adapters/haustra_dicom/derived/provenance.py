"""How an object that any Haustra made is known when it comes back.

The marks are standard attributes. A PACS that re-encodes an image may give it new UIDs, colour
and another SOP class, and drops private elements, but keeps at least one of these two.
"""

MANUFACTURER = "Haustra"
MODEL = "Haustra derived result"
DEPTH_SERIES = "Haustra depth map: relative depth, no scale"
PRIORS_SERIES = "Haustra confirmed priors"
MARKED_IN = "ManufacturerModelName", "SeriesDescription"


def is_derived(model: str, series_description: str) -> bool:
    # Some add to the description of a series that they have compressed.
    return (
        model.casefold() == MODEL.casefold()
        or DEPTH_SERIES.casefold() in series_description.casefold()
    )
