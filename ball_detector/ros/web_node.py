"""The web node, which connects the web page to the detectors in the ROS graph."""

from __future__ import annotations

import concurrent.futures
import contextlib
import inspect
import os
import queue
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.subscription import Subscription
from std_msgs.msg import UInt8MultiArray

from ball_detector import defaults
from ball_detector.errors import BallDetectorError
from ball_detector.io.image import ImageBuffer
from ball_detector.io.topics import resolve_detector_name
from ball_detector.models.repository import ModelChange, ModelRepository
from ball_detector.models.status import DetectorStatus
from ball_detector.ros.base import BaseNode
from ball_detector.ros.diagnostics import OUTPUT_RATE_KEY
from ball_detector.ros.discovery import DetectorDiscovery
from ball_detector.ros.parameters import WebConfig
from ball_detector.ros.preview_publisher import PREVIEW_QOS, get_preview_topic
from ball_detector.ros.subscribers import ImageOptions, ImageSubscriber
from ball_detector.web.backend import Channel, DetectorState, PreviewCallback
from ball_detector.web.server import Server

NICENESS = 5  # so that the detector has priority when every core is busy
REQUEST_TIMEOUT_S = 20.0
# A detector is offline after this many diagnostics periods without a message. This node's own
# timer counts them, so that a stall of this node is not attributed to the detector.
MAX_MISSED_DIAGNOSTICS = 4
DIAGNOSTICS_PERIOD_S = 1.0
_LEVEL_NAMES = {DiagnosticStatus.OK: "ok", DiagnosticStatus.WARN: "warn"}


class WebNode(BaseNode[WebConfig]):
    """A `DetectorBackend`. The server's threads queue their ROS calls for the node's thread."""

    def __init__(self) -> None:
        os.nice(NICENESS)
        super().__init__("ball_web", WebConfig, is_read_only=True)
        self._discovery = DetectorDiscovery(self)
        self._call_queue: queue.SimpleQueue = queue.SimpleQueue()
        self._guard_condition = self.create_guard_condition(
            self._start_queued_calls, self._discovery.callback_group
        )
        self._is_closed = False
        self._running_call_count = 0
        self._preview_subscriptions: dict[Channel, Subscription] = {}
        self._diagnostics_subscription: Subscription | None = None  # while a client is connected
        self._diagnostics: dict[str, DiagnosticStatus] = {}
        self._missed_counts: Counter[str] = Counter()
        self.add_timer(DIAGNOSTICS_PERIOD_S, self._on_timer)
        default_detector = resolve_detector_name(
            self.config.detector or defaults.DETECTOR_NODE_NAME, self.get_namespace()
        )
        port = self.config.port if self.is_configured("port") else None
        self._server = Server(self, self.config.host, port, default_detector)
        print(self._server.format_address(), flush=True)  # a log would publish the key on /rosout

    def destroy_node(self) -> None:
        """Stop the server as well."""
        self._is_closed = True
        self._server.close()
        super().destroy_node()

    def get_states(self) -> dict[str, DetectorState]:
        """Return the running detectors, by name."""
        return {status.name: self._get_state(status) for status in self._discovery.running}

    def subscribe_previews(
        self, channels: frozenset[Channel] | None, on_preview: PreviewCallback
    ) -> None:
        """Subscribe to these previews and no others."""
        self._submit(partial(self._update_subscriptions, channels, on_preview))

    @contextlib.contextmanager
    def subscribe_frames(
        self, detector: DetectorStatus, on_frame: Callable[[ImageBuffer], None]
    ) -> Iterator[None]:
        """Subscribe to a detector's camera for the duration of the block."""
        options = ImageOptions(encoding=detector.encoding)
        subscriber = self._call(
            lambda: ImageSubscriber(
                self, detector.image_topic, lambda _, image: on_frame(image), options
            )
        )
        try:
            yield
        finally:
            self._submit(subscriber.unsubscribe)

    def set_detector_parameter(self, detector: str, name: str, value: Any) -> None:
        """Set one of a detector's parameters."""
        self._call(partial(self._discovery.set_parameter, detector, name, value, REQUEST_TIMEOUT_S))

    def reload_models(self, repository: ModelRepository, change: ModelChange) -> None:
        """Wait until a detector reflects a model change."""
        self._call(partial(self._discovery.reload, repository, change, REQUEST_TIMEOUT_S))

    def _submit(self, function: Callable[[], Any]) -> concurrent.futures.Future:
        """Run a function or a coroutine function on the node's thread."""
        future: concurrent.futures.Future = concurrent.futures.Future()
        if not self._is_closed:
            self._call_queue.put((function, future))
            self._guard_condition.trigger()
        return future

    def _call(self, function: Callable[[], Any]) -> Any:
        future = self._submit(function)
        while not concurrent.futures.wait([future], 0.1).done:
            if self._is_closed:
                raise BallDetectorError("the web node was stopped")
        return future.result()

    def _start_queued_calls(self) -> None:
        self._discovery.timer.reset()
        while not self._call_queue.empty():
            self.executor.create_task(self._run_call, *self._call_queue.get())

    async def _run_call(
        self, function: Callable[[], Any], future: concurrent.futures.Future
    ) -> None:
        self._running_call_count += 1
        try:
            result = function()
            future.set_result(await result if inspect.isawaitable(result) else result)
        except Exception as error:  # it is raised again on the calling thread
            future.set_exception(error)
        finally:
            self._running_call_count -= 1

    def _on_timer(self) -> None:
        if self._diagnostics_subscription:
            names = self._discovery.statuses
            self._missed_counts = Counter({name: self._missed_counts[name] + 1 for name in names})
        elif not self._running_call_count:
            self._discovery.timer.cancel()

    def _update_subscriptions(
        self, channels: frozenset[Channel] | None, on_preview: PreviewCallback
    ) -> None:
        def on_message(channel: Channel, message: UInt8MultiArray) -> None:
            on_preview(channel, message.data.tobytes())

        subscriptions = self._preview_subscriptions
        for channel in subscriptions.keys() - (channels or set()):
            self.destroy_subscription(subscriptions.pop(channel))
        for channel in (channels or set()) - subscriptions.keys():
            topic, callback = get_preview_topic(*channel), partial(on_message, channel)
            subscriptions[channel] = self.add_subscription(
                UInt8MultiArray, topic, callback, PREVIEW_QOS
            )
        if channels is None and self._diagnostics_subscription:
            self.destroy_subscription(self._diagnostics_subscription)
            self._diagnostics_subscription = None
            self._diagnostics = {}
            self._missed_counts = Counter()
        elif channels is not None and not self._diagnostics_subscription:
            self._diagnostics_subscription = self.add_subscription(
                DiagnosticArray, "/diagnostics", self._on_diagnostics, 20
            )

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        for diagnostic in message.status:
            if (name := f"/{diagnostic.name}") in self._discovery.statuses:
                self._diagnostics[name] = diagnostic
                self._missed_counts[name] = 0

    def _get_state(self, status: DetectorStatus) -> DetectorState:
        # A detector that was killed stays in the graph for many seconds.
        if self._missed_counts[status.name] >= MAX_MISSED_DIAGNOSTICS:
            return DetectorState(status, "offline", f"the detector {status.name} is not responding")
        if (diagnostic := self._diagnostics.get(status.name)) is None:
            return DetectorState(status, "warn", "waiting for the detector's diagnostics")
        values = {item.key: item.value for item in diagnostic.values}
        rate_hz = float(values.get(OUTPUT_RATE_KEY, 0))
        level = _LEVEL_NAMES.get(diagnostic.level, "error")
        if level == "ok" and not rate_hz and status.enabled:
            message = f"no frames on {status.image_topic} in the last second"
            return DetectorState(status, "warn", message)
        return DetectorState(status, level, diagnostic.message, rate_hz)


create_node = WebNode
