"""How the viewer's addresses name rows, frames and pages of a list."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from flask import request, url_for
from werkzeug.routing import BaseConverter

from haustra.catalog.lookup import FrameKey

T = TypeVar("T")


class IdConverter(BaseConverter):
    """Short enough for either database's integers."""

    regex = r"[0-9]{1,9}"

    def to_python(self, value: str) -> int:
        return int(value)


class FrameConverter(BaseConverter):
    """`12` is the first frame of instance 12, and `12-3` its third."""

    regex = r"[0-9]{1,9}(?:-[0-9]{1,9})?"

    def to_python(self, value: str) -> FrameKey:
        return FrameKey(*map(int, value.split("-")))

    def to_url(self, value: FrameKey) -> str:
        return f"{value.instance_id}-{value.number}"


@dataclass(frozen=True)
class Page(Generic[T]):
    items: Sequence[T]
    previous: str | None
    next: str | None


def page_of(
    fetch: Callable[[int, int], Sequence[T]],
    size: int,
    name: str = "page",
    keep: Iterable[str] = ("q",),
) -> Page[T]:
    """The page that the argument `name` asks for, from `fetch(limit, offset)`.

    The links to other pages `keep` those of the address's arguments.
    """
    number = min(max(request.args.get(name, 0, type=int), 0), 1 << 20)
    found = fetch(size + 1, number * size)

    def address(page: int) -> str:
        assert request.endpoint
        kept = {key: request.args.get(key) for key in keep} | (request.view_args or {})
        return url_for(request.endpoint, **kept, **{name: page or None})  # type: ignore[arg-type]

    return Page(
        found[:size],
        address(number - 1) if number else None,
        address(number + 1) if len(found) > size else None,
    )
