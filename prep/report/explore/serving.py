"""Listening on loopback, and answering only the page that has the token."""

import logging
import re
import secrets
import socket
from collections.abc import Callable
from typing import Any

from flask import Flask, Response, abort, request
from waitress import create_server

from prep.core.errors import PrepError

_LOOPBACK = "127.0.0.1"
_LARGEST_REQUEST = 1 << 22
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'self'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def listen(make_app: Callable[[str], Flask], port: int) -> tuple[Any, str]:
    """A server that is ready to `run`, and the address of its page. `make_app` takes the token."""
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise PrepError(f"Port {port} cannot be used ({error.strerror}). Name another, or leave out --port.") from None
    token = secrets.token_urlsafe(24)
    # It warns whenever a request has to wait for a thread.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = create_server(make_app(token), sockets=[listener], threads=6, max_request_body_size=_LARGEST_REQUEST)
    return server, f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}"


def protect(app: Flask, token: str) -> None:
    """Refuse requests that lack the token or come from another site, and add security headers.

    The page has the token in its query, and all that it loads has it as the first part of the path. A cookie would also
    be sent to every other server on this machine.
    """

    @app.before_request
    def check() -> None:
        # A site can point its own name at loopback. Any port is fine, since ssh may forward another.
        host = request.headers.get("Host", "")
        if not re.fullmatch(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", host):
            abort(403, f"This page answers only at {_LOOPBACK} and localhost.")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            abort(403, "This page answers no other site.")
        given = request.path[1:].partition("/")[0] or request.args.get("token", "")
        if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
            abort(403, "The token is missing or old. Open the address that prep explore printed.")

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response
