"""The headers that tell browsers what our pages may do."""

from flask import Response

from haustra_server.web.context import archive

# Firefox loads the sheet of icons under default-src, so that cannot be 'none'.
_POLICY = (
    "default-src 'self'; img-src 'self' blob:; media-src blob:; object-src 'none'; "
    "frame-src 'none'; worker-src 'none'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Permissions-Policy": "camera=(), geolocation=(), microphone=(), usb=()",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def protect(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    if archive().settings.https:
        response.headers["Strict-Transport-Security"] = "max-age=31536000"
    return response
