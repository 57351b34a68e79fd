"""DICOMweb's Studies service (PS3.18 10): QIDO-RS, WADO-RS and STOW-RS."""

from flask import Flask

from haustra_server.dicomweb import frames, instances, metadata, rendered, search, store
from haustra_server.dicomweb.resources import ROOT


def register(app: Flask) -> None:
    for part in search, instances, metadata, frames, rendered, store:
        blueprint = part.blueprint
        app.register_blueprint(blueprint, url_prefix=ROOT, name=f"dicomweb_{blueprint.name}")
