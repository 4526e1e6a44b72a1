"""An HTTP and WebSocket client that uses the page's protocol without a browser."""

from __future__ import annotations

import asyncio
import contextlib
import http.client
import json
import re
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from tornado.websocket import WebSocketClosedError, websocket_connect

from ball_detector.web.preview import Preview

TIMEOUT_S = 60


class Response(NamedTuple):
    """An HTTP response."""

    status: int
    body: bytes


def parse_url(output: str) -> str | None:
    """Return the page's URL from a server's `output`, or None if it has not been printed."""
    match = re.search(r"Open (http://\S+key=\S+)\n", output)
    return match[1] if match else None


def start_web_node(ros_harness: Any) -> tuple[Any, str]:
    """Start the web node on a free port, and return its process and the page's URL."""
    node = ros_harness.start_node("web_node", port=0)
    return node, ros_harness.wait_until(lambda: parse_url(node.output))


def send_request(
    url: str, path: str, body: Any = None, query: str | None = None, **headers: str
) -> Response:
    """Send a GET, or a POST if there is a `body`. `query` replaces the query string of `url`."""
    url_parts = urlsplit(url)
    connection = http.client.HTTPConnection(url_parts.netloc, timeout=TIMEOUT_S)
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    try:
        connection.request(
            "GET" if body is None else "POST",
            f"{path}?{url_parts.query if query is None else query}",
            data,
            {name.replace("_", "-"): value for name, value in headers.items()},
        )
        response = connection.getresponse()
        return Response(response.status, response.read())
    finally:
        connection.close()


class WebClient:
    """One client, on its own thread. While `is_stalled`, it acknowledges no preview."""

    def __init__(self, url: str, *, is_stalled: bool = False) -> None:
        self.url = url
        self.is_stalled = is_stalled
        self.state: dict[str, Any] = {}
        self.previews: deque[Preview] = deque(maxlen=50)
        self.preview_count = 0  # including those dropped from `previews`
        self.close_code: int | None = None
        self._loop = asyncio.new_event_loop()
        self._socket = self._loop.run_until_complete(self._connect())
        self._thread = threading.Thread(
            target=self._loop.run_until_complete, args=[self._read_messages()]
        )
        self._thread.start()

    def __enter__(self) -> WebClient:
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._socket.close)
        self._thread.join(10)
        self._loop.close()

    @property
    def balls(self) -> list[list[Any]]:
        """The x, y, radius, name and id of each ball in the latest preview."""
        return self.previews[-1].metadata["balls"] if self.previews else []

    @property
    def task(self) -> dict[str, Any]:
        """The state of the latest calibration task, which is empty before the first."""
        return self.state.get("task", {})

    def send_message(self, text: str) -> None:
        """Send `text` on the WebSocket."""
        self._loop.call_soon_threadsafe(self._socket.write_message, text)

    def send_action(self, action: str, **fields: Any) -> dict[str, Any]:
        """Post `action` for the selected detector, and return the response."""
        body = {"action": action, "detector": self.state["detector"], **fields}
        return json.loads(send_request(self.url, "/action", body).body)

    def select_ball(self, x: float, y: float) -> dict[str, Any]:
        """Select the camera pixel (`x`, `y`) in the latest preview, and return the response."""
        metadata = self.previews[-1].metadata
        width, height = metadata["size"]
        position = [(x + 0.5) / width, (y + 0.5) / height]
        return self.send_action("select", sequence=metadata["sequence"], position=position)

    def run_calibration(
        self, wait_until: Callable[..., Any], selection: dict[str, Any], mode: str, name: str
    ) -> dict[str, Any]:
        """Calibrate on a result of `select_ball`, and return the task once it is done or failed."""
        previous_number = self.task.get("number", 0)
        response = self.send_action(
            "calibrate", selection_id=selection["selection_id"], mode=mode, name=name
        )
        assert response == {}, response
        wait_until(lambda: self.task.get("number", 0) > previous_number)
        wait_until(lambda: self.task["stage"] != "working")
        return self.task

    async def _connect(self) -> Any:
        stream_url = self.url.replace("http", "ws", 1).replace("/?", "/stream?")
        return await websocket_connect(stream_url, connect_timeout=TIMEOUT_S)

    async def _read_messages(self) -> None:
        while (message := await self._socket.read_message()) is not None:
            if isinstance(message, str):
                self.state = json.loads(message)
                ack = "state"
            else:
                self.previews.append(Preview.from_bytes(message))
                self.preview_count += 1
                ack = "preview"
            if not (self.is_stalled and ack == "preview"):
                with contextlib.suppress(WebSocketClosedError):
                    await self._socket.write_message(ack)
        self.close_code = self._socket.close_code
