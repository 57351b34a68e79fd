"""What the API's routes share: their blueprint, a frame's address, and paging."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Generic, Self, TypeVar
from urllib.parse import urlencode

from flask import Response, request
from flask_openapi3.blueprint import APIBlueprint
from flask_openapi3.types import ResponseDict
from pydantic import BaseModel, ConfigDict, Field

from haustra.catalog.headers import FrameRef
from haustra_server.web import auditing
from haustra_server.web.error_responses import Problem

T = TypeVar("T")

FRAME = "/instances/<uid>/frames/<int:number>"


def api_blueprint(name: str) -> APIBlueprint:
    problems: ResponseDict = {400: Problem, "default": Problem}
    return APIBlueprint(name, __name__, url_prefix="/api/v1", abp_responses=problems)


def as_json(model: BaseModel, *, exclude_none: bool = False) -> Response:
    auditing.shown(model)
    return Response(model.model_dump_json(exclude_none=exclude_none), mimetype="application/json")


class Given(BaseModel):
    """The base of a query's or form's model: flask-openapi3 asks for its schema at each request."""

    @classmethod
    def model_json_schema(cls, *args: Any, **options: Any) -> dict[str, Any]:
        return super().model_json_schema(*args, **options) if args or options else _schema(cls)


@cache
def _schema(model: type[Given]) -> dict[str, Any]:
    return model.model_json_schema(by_alias=True)


class Form(Given):
    """flask-openapi3 would read a text field as JSON, unless the schema calls it a file."""

    @classmethod
    def model_json_schema(cls, *args: Any, **options: Any) -> dict[str, Any]:
        if args or options:
            return super().model_json_schema(*args, **options)
        file = {"type": "string", "format": "binary"}
        return {"properties": dict.fromkeys(cls.model_fields, file)}


class Strict(Given):
    """A misspelt parameter is an error, not a filter that silently does nothing."""

    model_config = ConfigDict(extra="forbid")


class Choice(Strict):
    sha256: str | None = Field(None, description="Picks among instances that share the UID.")


class Revision(Given):
    revision: int | None = Field(None, description="Answers 409 if the record's is another.")


class InstancePath(BaseModel):
    uid: str = Field(description="The SOP Instance UID.")


class FramePath(InstancePath):
    number: int = Field(description="Counted from 1.")

    def frame(self, sha256: str | None) -> FrameRef:
        return FrameRef(self.uid, self.number, sha256)


class Paging(Strict):
    limit: int = Field(100, ge=1, le=1000)
    offset: int = Field(0, ge=0, le=1 << 31)


class Page(BaseModel, Generic[T]):
    items: Sequence[T]
    next: str | None = Field(description="The address of the next page, or null on the last.")

    @classmethod
    def of(cls, paging: Paging, fetch: Callable[..., Sequence[T]]) -> Self:
        """The page that is asked for, from `fetch(limit=…, offset=…)`."""
        found = fetch(limit=paging.limit + 1, offset=paging.offset)
        return cls(items=found[: paging.limit], next=next_page(paging, found))


def next_page(paging: Paging, found: Sequence[object]) -> str | None:
    """`found` was fetched with one more than the limit."""
    if len(found) <= paging.limit:
        return None
    arguments = request.args.to_dict() | {"offset": paging.offset + paging.limit}
    return f"{request.script_root}{request.path}?{urlencode(arguments)}"
