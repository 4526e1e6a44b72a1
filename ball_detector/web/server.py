"""The HTTP server, which runs on its own thread."""

from __future__ import annotations

import asyncio
import errno
import getpass
import ipaddress
import json
import logging
import secrets
import socket
import threading
from pathlib import Path

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, HTTPError, StaticFileHandler

from ball_detector import defaults
from ball_detector.errors import BallDetectorError, InputError
from ball_detector.web.api import PageApi
from ball_detector.web.auth import AuthenticatedHandler
from ball_detector.web.backend import DetectorBackend
from ball_detector.web.websocket import ClientConnection, ClientRegistry

MAX_BODY_BYTES = 2000
MAX_HEADER_BYTES = 32_000
MAX_WEBSOCKET_MESSAGE_BYTES = 500
CONNECTION_TIMEOUT_S = 15  # for a request to arrive, or for a client to respond to a ping
SHUTDOWN_TIMEOUT_S = 5
STATIC_DIRECTORY = Path(__file__).with_name("static")


class Server:
    """Serves the page from construction until `close`.

    With no `port`, it uses the default port, or any free one if that is in use.
    """

    def __init__(
        self, backend: DetectorBackend, host: str, port: int | None, default_detector: str = ""
    ) -> None:
        self._backend = backend
        self._api = PageApi(backend, default_detector)
        self._sockets = _bind_sockets(host, port)
        self._key = secrets.token_urlsafe(16)
        self._loop = asyncio.new_event_loop()
        self._shutdown = asyncio.Event()
        # Tornado would log each rejected request's URL, which may contain the key.
        for name in ("tornado.access", "tornado.general"):
            logging.getLogger(name).setLevel(logging.ERROR)
        self._thread = threading.Thread(
            target=self._loop.run_until_complete, args=[self._serve()], daemon=True
        )
        self._thread.start()

    def format_address(self) -> str:
        """Return the page's URL, and how to reach it from another computer."""
        host, port = self._sockets[0].getsockname()[:2]
        address, hostname = ipaddress.ip_address(host), socket.gethostname()

        def format_url(name: str) -> str:
            return f"http://{_bracket_ipv6(name)}:{port}/?key={self._key}"

        if address.is_loopback:
            command = f"ssh -L {port}:{_bracket_ipv6(host)}:{port} {getpass.getuser()}@{hostname}"
            return f"Open {format_url(host)}\nFrom another computer, first run: {command}"
        warning = "Anyone on this network who has the address can see the camera and recalibrate."
        if address.is_unspecified:
            local_url = format_url("127.0.0.1" if address.version == 4 else "::1")
            return (
                f"Open {local_url}\nFrom another computer, open {format_url(hostname)} or put the "
                f"robot's IP address there.\n{warning}"
            )
        return f"Open {format_url(host)}\n{warning}"

    def close(self) -> None:
        """Stop listening, and wait for any save to finish."""
        self._loop.call_soon_threadsafe(self._shutdown.set)
        self._thread.join(SHUTDOWN_TIMEOUT_S)
        self._api.tasks.close()

    async def _serve(self) -> None:
        clients = ClientRegistry(self._backend, self._api)
        application = Application(
            [
                ("/", _IndexHandler),
                ("/stream", ClientConnection, {"clients": clients}),
                ("/action", _ActionHandler, {"api": self._api, "clients": clients}),
                ("/report", _ReportHandler, {"api": self._api}),
                (r"/([a-z]+\.(?:css|js))", _StaticHandler, {"path": str(STATIC_DIRECTORY)}),
            ],
            key=self._key,
            default_handler_class=_NotFoundHandler,
            template_path=str(STATIC_DIRECTORY),
            websocket_max_message_size=MAX_WEBSOCKET_MESSAGE_BYTES,
            websocket_ping_interval=CONNECTION_TIMEOUT_S,
        )
        server = HTTPServer(
            application,
            max_body_size=MAX_BODY_BYTES,
            max_header_size=MAX_HEADER_BYTES,
            idle_connection_timeout=CONNECTION_TIMEOUT_S,
            body_timeout=CONNECTION_TIMEOUT_S,
        )
        server.add_sockets(self._sockets)
        await self._shutdown.wait()
        server.stop()
        clients.close()
        await server.close_all_connections()


def _bracket_ipv6(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _bind_sockets(host: str, port: int | None) -> list[socket.socket]:
    if not host.strip():  # the operating system would bind every interface
        raise InputError(
            f"host is empty; give {defaults.WEB_HOST}, or 0.0.0.0 for the robot's network"
        )
    requested_port = defaults.WEB_PORT if port is None else port
    try:
        return bind_sockets(requested_port, host)
    except (OSError, UnicodeError, OverflowError) as error:
        if port is None and getattr(error, "errno", 0) == errno.EADDRINUSE:
            return _bind_sockets(host, 0)
        raise InputError(
            f"cannot listen on {host!r}, port {requested_port} ({error}); give a free port, and "
            f"{defaults.WEB_HOST}, 0.0.0.0 or one of this computer's addresses"
        ) from None


class _IndexHandler(AuthenticatedHandler):
    def get(self) -> None:
        self.render("index.html", key=self.settings["key"])


class _StaticHandler(AuthenticatedHandler, StaticFileHandler):
    """Serves the page's scripts and style sheet."""


class _NotFoundHandler(AuthenticatedHandler):
    def prepare(self) -> None:
        super().prepare()
        raise HTTPError(404)


class _ReportHandler(AuthenticatedHandler):
    def initialize(self, api: PageApi) -> None:
        self._api = api

    def get(self) -> None:
        task = self._api.tasks.latest
        if not (task and task.report and task.report.is_file()):
            raise HTTPError(404)
        self.set_header("Content-Type", "image/png")
        self.write(task.report.read_bytes())


class _ActionHandler(AuthenticatedHandler):
    def initialize(self, api: PageApi, clients: ClientRegistry) -> None:
        self._api = api
        self._clients = clients

    async def post(self) -> None:
        try:
            request = json.loads(self.request.body)
        except (ValueError, RecursionError):
            raise HTTPError(400) from None
        try:
            self.write(await asyncio.to_thread(self._api.handle_request, request))
        except (BallDetectorError, OSError) as error:
            self.set_status(400)
            self.write({"error": str(error)})
        self._clients.update_clients()
