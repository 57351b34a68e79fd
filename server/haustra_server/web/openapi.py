"""The API's OpenAPI description.

flask-openapi3 lets a later blueprint replace an earlier one's schema of the same name, and all its
methods at the same address. So the blueprints' parts are joined here.
"""

import json
from collections.abc import Mapping
from typing import Any

from flask_openapi3.blueprint import APIBlueprint
from flask_openapi3.openapi import OpenAPI
from pydantic import BaseModel


def describe(app: OpenAPI) -> dict[str, Any]:
    paths: dict[str, Any] = {}
    schemas: dict[str, Any] = {}
    for blueprint in app.blueprints.values():
        if isinstance(blueprint, APIBlueprint):
            items, own = _plain(blueprint.paths), _plain(blueprint.components_schemas)
            while name := next((n for n in own if schemas.get(n, own[n]) != own[n]), None):
                other = blueprint.name.title().replace("_", "") + name
                own[other] = own.pop(name)
                text = json.dumps([items, own])
                items, own = json.loads(text.replace(f'/schemas/{name}"', f'/schemas/{other}"'))
            schemas |= own
            for path, methods in items.items():
                paths.setdefault(path, {}).update(methods)
    whole = app.api_doc
    return {**whole, "paths": paths, "components": whole["components"] | {"schemas": schemas}}


def _plain(parts: Mapping[str, BaseModel]) -> dict[str, Any]:
    return {
        name: part.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
        for name, part in parts.items()
    }
