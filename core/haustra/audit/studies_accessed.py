"""Finding the studies that an answer speaks of, for the audit trail."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from haustra.batching import batches
from haustra.catalog.headers import FrameRef
from haustra.catalog.lookup import FrameKey
from haustra.db.schema import instances, lesions, series, studies

_STUDIES = sa.select(studies.c.uid)
_OF_INSTANCES = _STUDIES.select_from(instances.join(series).join(studies))
_VALUES: sa.BindParameter[Any] = sa.bindparam("values", expanding=True)
_LOOKUPS = {
    "study_id": _STUDIES.where(studies.c.id.in_(_VALUES)),
    # The same, as the API and the viewer name it.
    "exam_id": _STUDIES.where(studies.c.id.in_(_VALUES)),
    "instance_id": _OF_INSTANCES.where(instances.c.id.in_(_VALUES)),
    "sha256": _OF_INSTANCES.where(instances.c.sha256.in_(_VALUES)),
    "sop_instance_uid": _OF_INSTANCES.where(instances.c.uid.in_(_VALUES), ~instances.c.conflict),
    "lesion_id": _STUDIES.join(lesions).where(lesions.c.id.in_(_VALUES)),
}
_FIELDS = "study_instance_uid", *_LOOKUPS
"""The names by which records and addresses refer to a study, the most direct first."""
_AT_ONCE = 5000


def studies_in(connection: sa.Connection, *values: object) -> list[str]:
    """The Study Instance UIDs that records, or collections of them, lead to.

    Those of an earlier value come first.
    """
    uids: list[str] = []
    for value in values:
        found: dict[str, list[Any]] = {}
        for field, key in _references(value):
            found.setdefault(field, []).append(key)
        uids += found.pop("study_instance_uid", [])
        for field, keys in found.items():
            for some in batches(keys, _AT_ONCE):
                uids += connection.scalars(_LOOKUPS[field], {"values": some})
    return [*dict.fromkeys(uids)]


def _references(value: object) -> Iterator[tuple[str, Any]]:
    if isinstance(value, FrameKey):
        yield "instance_id", value.instance_id
    elif isinstance(value, FrameRef):
        yield ("sha256", value.sha256.lower()) if value.sha256 else ("sop_instance_uid", value.uid)
    elif isinstance(value, list | tuple | set):
        for item in value:
            yield from _references(item)
    elif isinstance(value, Mapping):
        yield from ((field, value[field]) for field in _FIELDS if value.get(field))
        yield from _references([*value.values()])
    elif is_dataclass(value) or isinstance(value, BaseModel):
        fields = getattr(value, "__dict__", {})
        if name := next((field for field in _FIELDS if fields.get(field)), None):
            yield name, fields[name]
        else:
            yield from _references([*fields.values()])
