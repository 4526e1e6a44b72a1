"""Authenticate each request by its key, and reject cross-site requests."""

from __future__ import annotations

import secrets
from typing import Any

from tornado.web import HTTPError, RequestHandler

SECURITY_HEADERS = {
    # Only the page's own scripts run, nothing loads from elsewhere, and no site can frame it.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self' ws: wss:; form-action 'none'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_FORBIDDEN_MESSAGE = (
    "Open the full address that the server printed, including its key. The key changes at each "
    "start.\n"
)


class AuthenticatedHandler(RequestHandler):
    """The base of every handler. The key is in the URL, since a cookie would allow CSRF."""

    def set_default_headers(self) -> None:
        """Add the security headers to every response."""
        for name, value in SECURITY_HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        """Reject a request that lacks the key, or that another site's page sent."""
        key, headers = self.request.query_arguments.get("key", [b""])[-1], self.request.headers
        origins = [f"{scheme}://{headers.get('Host')}" for scheme in ("http", "https")]
        is_navigation = self.request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
        is_cross_site = headers.get("Origin", origins[0]) not in origins or (
            headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
            and not is_navigation
        )
        if is_cross_site or not secrets.compare_digest(key, self.settings["key"].encode()):
            raise HTTPError(403)

    def write_error(self, status_code: int, **_: Any) -> None:
        """Respond in plain text, which echoes nothing from the request."""
        self.set_header("Content-Type", "text/plain")
        self.finish(_FORBIDDEN_MESSAGE if status_code == 403 else f"Error {status_code}\n")
