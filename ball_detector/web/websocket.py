"""Send each client the newest preview and state, with back pressure.

A client acknowledges a message by sending its type, "preview" or "state". Until then, only the
newest further message of that type is kept. "VIEW_NAME DETECTOR" selects a channel.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import time

from tornado.ioloop import PeriodicCallback
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from ball_detector.web.api import PageApi
from ball_detector.web.auth import AuthenticatedHandler
from ball_detector.web.backend import Channel, DetectorBackend
from ball_detector.web.preview import CAMERA_VIEW, VIEW_NAMES

MAX_CLIENTS = 8
STATE_PERIOD_MS = 200
STALL_TIMEOUT_S = 3.0  # without an acknowledgement, after which no preview is encoded for a client
TRY_AGAIN_LATER_CODE = 1013  # a WebSocket close code


class ClientConnection(AuthenticatedHandler, WebSocketHandler):
    """The WebSocket of one browser tab."""

    def initialize(self, clients: ClientRegistry) -> None:
        """Set the initial state. Tornado calls this in place of a constructor."""
        self.channel = Channel("", CAMERA_VIEW)
        self.selected_detector = ""  # if the user has selected one
        self._clients = clients
        self._previous_state = ""
        # These two are by message type.
        self._pending: dict[str, str | bytes] = {}
        self._unacknowledged_since_s: dict[str, float] = {}

    @property
    def is_stalled(self) -> bool:
        """Whether it has stopped acknowledging previews."""
        now_s = time.monotonic()
        return now_s - self._unacknowledged_since_s.get("preview", now_s) > STALL_TIMEOUT_S

    def open(self, *_: str, **__: str) -> None:
        """Register the client, unless there are too many."""
        self.set_nodelay(True)
        if not self._clients.add_client(self):
            reason = f"{MAX_CLIENTS} browsers are already connected; close one of them"
            self.close(TRY_AGAIN_LATER_CODE, reason)

    def on_close(self) -> None:
        """Unregister the client."""
        self._clients.remove_client(self)

    def on_message(self, message: str | bytes) -> None:
        """Handle an acknowledgement, or the selection of a channel."""
        command, _, detector = str(message).partition(" ")
        if command in VIEW_NAMES:
            self.channel = self.channel._replace(view_name=command)
            self.selected_detector = detector
            self._pending.pop("preview", None)
            self._clients.update_clients()
        elif (
            self._unacknowledged_since_s.pop(command, None) is not None and command in self._pending
        ):
            self.send_latest(command, self._pending.pop(command))

    def send_state(self, state: str) -> None:
        """Send the page's state, if it has changed."""
        if state != self._previous_state:
            self._previous_state = state
            self.send_latest("state", state)

    def send_latest(self, message_type: str, message: str | bytes) -> None:
        """Send a message now, or replace the pending message of its type."""
        if message_type in self._unacknowledged_since_s:
            self._pending[message_type] = message
            return
        self._unacknowledged_since_s[message_type] = time.monotonic()
        with contextlib.suppress(WebSocketClosedError):
            future = self.write_message(message, binary=message_type == "preview")
            # Retrieving the exception keeps asyncio from logging a closed connection.
            future.add_done_callback(lambda done: done.cancelled() or done.exception())


class ClientRegistry:
    """The connected clients. With none, no timer runs and the back end has no subscriptions."""

    def __init__(self, backend: DetectorBackend, api: PageApi) -> None:
        self._backend = backend
        self._api = api
        self._loop = asyncio.get_running_loop()
        self._clients: set[ClientConnection] = set()
        self._channels: frozenset[Channel] | None = None
        self._timer = PeriodicCallback(self.update_clients, STATE_PERIOD_MS)

    def add_client(self, client: ClientConnection) -> bool:
        """Add a client, or return False if there are already MAX_CLIENTS."""
        if len(self._clients) >= MAX_CLIENTS:
            return False
        if not self._clients:
            self._timer.start()
        self._clients.add(client)
        self.update_clients()
        return True

    def remove_client(self, client: ClientConnection) -> None:
        """Remove a client."""
        self._clients.discard(client)
        if not self._clients:
            self._timer.stop()
        self.update_clients()

    def update_clients(self) -> None:
        """Send each client its detector's state, and subscribe to the previews that they show."""
        for client in self._clients:
            detector = client.selected_detector or self._api.get_default_detector(
                client.channel.detector
            )
            client.channel = client.channel._replace(detector=detector)
            client.send_state(json.dumps(self._api.get_page_state(detector)))
        running = self._backend.get_states()
        channels = None
        if self._clients:
            channels = frozenset(
                client.channel
                for client in self._clients
                if client.channel.detector in running and not client.is_stalled
            )
        if channels != self._channels:
            self._channels = channels
            self._backend.subscribe_previews(channels, self._on_preview)

    def close(self) -> None:
        """Disconnect every client."""
        self._timer.stop()
        for client in list(self._clients):
            client.close()

    def _on_preview(self, channel: Channel, packet: bytes) -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(self._broadcast_preview, channel, packet)

    def _broadcast_preview(self, channel: Channel, packet: bytes) -> None:
        if channel.view_name == CAMERA_VIEW:
            self._api.store_preview(channel.detector, packet)
        for client in self._clients:
            if client.channel == channel:
                client.send_latest("preview", packet)
