"""Building the application."""

from importlib.metadata import version
from typing import NoReturn

from flask import Response, request
from flask_openapi3.models.info import Info
from flask_openapi3.openapi import OpenAPI
from pydantic import ValidationError
from werkzeug.middleware.proxy_fix import ProxyFix

from haustra.accounts import Role
from haustra.archive import Archive
from haustra.errors import InvalidInputError, explain
from haustra_server import viewer
from haustra_server.api import (
    archive_routes,
    audit_routes,
    frame_routes,
    lesion_routes,
    misfile_routes,
    search_routes,
)
from haustra_server.web import sessions
from haustra_server.web.access import allow, check_access, csrf, public
from haustra_server.web.failures import Problem, answer_failure

MAX_REQUEST_BYTES = 64 << 20

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'; object-src 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_app(archive: Archive) -> OpenAPI:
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
    app.config.update(
        SECRET_KEY=archive.identity.secret_key,
        MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES,
        SESSION_COOKIE_NAME=f"haustra-{archive.identity.uuid[:8]}",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=archive.settings.behind_tls_proxy,
        WTF_CSRF_CHECK_DEFAULT=False,
        WTF_CSRF_TIME_LIMIT=None,
    )
    if archive.settings.behind_tls_proxy:
        app.wsgi_app = ProxyFix(app.wsgi_app, x_host=1)  # type: ignore[method-assign]
    app.extensions["archive"] = archive
    app.before_request(_refuse_nul)
    app.before_request(check_access)
    app.after_request(_protect)
    app.register_error_handler(Exception, answer_failure)
    csrf.init_app(app)
    sessions.limiter.init_app(app)

    app.add_url_rule("/healthz", "health", public(lambda: {"status": "ok"}))
    app.add_url_rule("/api/v1/openapi.json", "openapi", allow(*Role)(lambda: app.api_doc))
    for routes in (
        archive_routes,
        audit_routes,
        frame_routes,
        lesion_routes,
        misfile_routes,
        search_routes,
    ):
        app.register_api(routes.blueprint)
    app.register_blueprint(sessions.blueprint)
    viewer.register(app)
    return app


def _refuse(error: ValidationError) -> NoReturn:
    raise InvalidInputError(explain(error))


def _refuse_nul() -> None:
    """PostgreSQL's text cannot hold one."""
    if "\0" in request.path or b"%00" in request.query_string:
        raise InvalidInputError("The address holds a NUL character")


def _protect(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response
