"""A rectangle of a frame, searched for in place of the whole."""

import re

from haustra import lesions
from haustra.errors import InvalidInputError
from haustra.features.masks import bounding_box
from haustra.features.view import FieldOfView

SMALLEST_SIDE = 16


class Region(lesions.Region):
    @classmethod
    def parse(cls, text: str) -> "Region":
        if not re.fullmatch(r" *[0-9]{1,6} *(, *[0-9]{1,6} *){3}", text):
            raise ValueError("must be x,y,width,height: four whole numbers of pixels")
        region = cls(*map(int, text.split(",")))
        if min(region.width, region.height) < SMALLEST_SIDE:
            raise ValueError(f"must be at least {SMALLEST_SIDE} pixels wide and high")
        return region

    def check_inside(self, width: int, height: int) -> None:
        if self.x + self.width > width or self.y + self.height > height:
            raise InvalidInputError(f"region: reaches outside the frame, which is {width}×{height}")

    def within(self, field: FieldOfView) -> FieldOfView:
        """The part of a frame's tissue that lies in the region."""
        left, top = self.x - field.x, self.y - field.y
        right, bottom = max(left + self.width, 0), max(top + self.height, 0)
        mask = field.mask[max(top, 0) : bottom, max(left, 0) : right]
        if mask.sum() < SMALLEST_SIDE**2 / 2:
            raise InvalidInputError("region: holds no tissue, only border, text or an inset")
        rows, columns = bounding_box(mask)
        x, y = max(self.x, field.x) + columns.start, max(self.y, field.y) + rows.start
        return FieldOfView(x, y, mask[rows, columns].copy())
