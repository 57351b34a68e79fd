"""The viewer: a module for each screen, with its templates and scripts of the same name."""

from flask import Flask

from haustra_server.viewer import (
    accounts,
    addresses,
    audit,
    compare,
    exam,
    lab,
    lesions,
    pictures,
    results,
    review,
    wording,
    worklist,
)


def register(app: Flask) -> None:
    app.url_map.converters.update(id=addresses.IdConverter, frame=addresses.FrameConverter)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.filters.update(wording.FILTERS)
    app.jinja_env.globals.update(wording.TERMS)
    for screen in accounts, audit, compare, exam, lab, lesions, pictures, results, review, worklist:
        app.register_blueprint(screen.blueprint)
