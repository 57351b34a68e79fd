"""The viewer: a module for each screen, with its templates and scripts of the same name."""

from flask import Flask

from haustra_server.viewer import (
    accounts,
    addresses,
    audit,
    compare,
    exam,
    exports,
    frame_pictures,
    lab,
    lesions,
    live,
    opt_outs,
    pacs,
    patient_record,
    playback,
    refusals,
    results,
    review,
    status,
    wording,
    worklist,
)
from haustra_server.web.access import may_open

_SCREENS = (
    accounts,
    audit,
    compare,
    exam,
    exports,
    frame_pictures,
    lab,
    lesions,
    opt_outs,
    pacs,
    patient_record,
    playback,
    refusals,
    results,
    review,
    status,
    worklist,
)


def register(app: Flask) -> None:
    app.url_map.converters.update(id=addresses.IdConverter, frame=addresses.FrameConverter)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.filters.update(wording.FILTERS)
    app.jinja_env.globals.update(wording.TERMS)
    app.jinja_env.globals.update(may_open=may_open)
    app.before_request(live.check_filing)
    for screen in _SCREENS:
        app.register_blueprint(screen.blueprint)
