"""Building the application."""

from functools import cache
from importlib.metadata import version
from typing import NoReturn

from flask_openapi3.models.info import Info
from flask_openapi3.openapi import OpenAPI
from pydantic import ValidationError
from werkzeug.middleware.proxy_fix import ProxyFix

from haustra.accounts import USER_ROLES
from haustra.archive import Archive
from haustra.errors import InvalidInputError, explain
from haustra_server import dicomweb, viewer
from haustra_server.api import (
    account_routes,
    archive_routes,
    audit_routes,
    export_routes,
    frame_routes,
    lesion_routes,
    misfile_routes,
    opt_out_routes,
    pacs_routes,
    record_routes,
    search_routes,
)
from haustra_server.web import (
    access_log,
    auditing,
    error_responses,
    headers,
    limits,
    metrics,
    sessions,
)
from haustra_server.web.access import allow, check_access, csrf, public
from haustra_server.web.error_responses import Problem
from haustra_server.web.openapi import describe

_API = (
    account_routes,
    archive_routes,
    audit_routes,
    export_routes,
    frame_routes,
    lesion_routes,
    misfile_routes,
    opt_out_routes,
    pacs_routes,
    record_routes,
    search_routes,
)


def create_app(archive: Archive) -> OpenAPI:
    settings = archive.settings
    app = OpenAPI(
        "haustra_server.viewer",
        info=Info(title="Haustra", version=version("haustra")),
        security_schemes={"token": {"type": "http", "scheme": "bearer"}},
        openapi_extensions={"security": [{"token": []}]},
        validation_error_status=400,
        validation_error_model=Problem,
        validation_error_callback=_refuse,
        doc_ui=False,
    )
    # With this prefix, a browser lets no other host and no plain HTTP answer set the cookie.
    prefix = "__Host-" if settings.https else ""
    app.config.update(
        SECRET_KEY=archive.identity.secret_key,
        SESSION_COOKIE_NAME=f"{prefix}haustra-{archive.identity.uuid[:8]}",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=settings.https,
        WTF_CSRF_CHECK_DEFAULT=False,
        WTF_CSRF_TIME_LIMIT=None,
    )
    if settings.behind_tls_proxy:
        app.wsgi_app = ProxyFix(app.wsgi_app, x_host=1)  # type: ignore[method-assign]
    app.extensions["archive"] = archive
    # A request passes these in this order, and its answer in the reverse.
    access_log.install(app)
    app.after_request(headers.protect)
    app.before_request(check_access)
    limits.install(app)
    error_responses.install(app)
    auditing.install(app)
    csrf.init_app(app)

    app.add_url_rule("/healthz", "health", public(lambda: {"status": "ok"}))
    described = allow(*USER_ROLES)(auditing.unrecorded(cache(lambda: describe(app))))
    app.add_url_rule("/api/v1/openapi.json", "openapi", described)
    for routes in _API:
        app.register_api(routes.blueprint)
    app.register_blueprint(metrics.blueprint)
    app.register_blueprint(sessions.blueprint)
    if settings.oidc_issuer:
        from haustra_server.web import single_sign_on

        single_sign_on.install(app, settings)
    dicomweb.register(app)
    viewer.register(app)
    return app


def _refuse(error: ValidationError) -> NoReturn:
    raise InvalidInputError(explain(error))
