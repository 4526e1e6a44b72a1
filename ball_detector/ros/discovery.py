"""Discover the detectors in the ROS graph, and bring one up to date with a model change."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.client import Client
from rclpy.parameter import Parameter
from rclpy.subscription import Subscription
from rclpy.task import Future
from std_msgs.msg import String

from ball_detector.errors import BallDetectorError
from ball_detector.models.active_models import (
    is_up_to_date,
    parse_model_parameter,
    update_model_parameter,
)
from ball_detector.models.backups import lock_directory
from ball_detector.models.repository import ModelChange, ModelRepository
from ball_detector.models.status import DetectorStatus
from ball_detector.ros.base import BaseNode
from ball_detector.ros.model_reloader import STATUS_QOS, STATUS_TOPIC

POLL_PERIOD_S = 0.05
RETRY_PERIOD_S = 1.0


class DetectorDiscovery:
    """Tracks the running detectors. It waits in coroutines, so that frames keep arriving."""

    def __init__(self, node: BaseNode) -> None:
        self.callback_group = ReentrantCallbackGroup()
        self.statuses: dict[str, DetectorStatus | None] = {}  # None until the first message
        self.timer = node.add_timer(POLL_PERIOD_S, self._on_timer, self.callback_group)
        self._node = node
        self._waiters: list[Future] = []
        self._subscriptions: dict[str, Subscription] = {}
        self._clients: dict[str, Client] = {}

    @property
    def running(self) -> list[DetectorStatus]:
        """The detectors whose status has arrived."""
        return [status for status in self.statuses.values() if status]

    async def wait_until(self, condition: Callable[[], Any], timeout_s: float) -> Any:
        """Wait until `condition` is true or `timeout_s` has passed, and return its last value."""
        deadline = time.monotonic() + timeout_s
        while not (value := condition()) and time.monotonic() < deadline:
            self._waiters.append(waiter := Future())
            await waiter
        return value

    async def set_parameter(self, detector: str, name: str, value: Any, timeout_s: float) -> None:
        """Set a detector's parameter, and wait until its status shows the value."""
        parameter = Parameter(name, value="" if value == [] else value).to_parameter_msg()
        request = SetParameters.Request(parameters=[parameter])
        response = await self._call(SetParameters, f"{detector}/set_parameters", request, timeout_s)
        if not response.results[0].successful:
            raise BallDetectorError(response.results[0].reason)
        await self.wait_until(
            lambda: getattr(self.statuses.get(detector), name, None) == value, timeout_s
        )

    async def reload(
        self, repository: ModelRepository, change: ModelChange, timeout_s: float
    ) -> str:
        """Wait until the detector reflects `change`, and describe its state. Raise if it does not.

        A detector watches its files, so `model` is set only if the list of files must change.
        """
        name = repository.detector_name
        if not repository.detector:
            hint = f"To use the file, launch one with {shlex.quote(f'model:={change.path}')}"
            if change.path.parent == repository.directory:
                hint = "It loads its saved colours whenever it starts with no `model`."
            return f"No detector is running as {name}. {hint}"
        paths = parse_model_parameter(repository.detector.model)
        if update_model_parameter(paths, change, repository) != paths:
            # All calibrations share this directory, so its lock makes the update atomic.
            with lock_directory(Path(__file__).parent):
                request = GetParameters.Request(names=["model"])
                response = await self._call(
                    GetParameters, f"{name}/get_parameters", request, timeout_s
                )
                value = response.values[0]
                paths = parse_model_parameter(value.string_value or value.string_array_value)
                paths = update_model_parameter(paths, change, repository)
                await self.set_parameter(name, "model", [str(path) for path in paths], timeout_s)

        def is_confirmed() -> bool:
            status = self.statuses.get(name)
            return bool(status and is_up_to_date(status, repository))

        def get_reload_error() -> str | None:
            return getattr(self.statuses.get(name), "reload_error", None)

        # An error in the status may be older than this change, so at first it is ignored.
        await self.wait_until(is_confirmed, RETRY_PERIOD_S)
        await self.wait_until(lambda: is_confirmed() or get_reload_error(), timeout_s)
        if not (is_confirmed() and (status := self.statuses.get(name))):
            raise BallDetectorError(
                get_reload_error()
                or f"{name} has not loaded this version of the file within {timeout_s:g} s; check "
                "that it is responsive, and that it runs on this computer"
            )
        return status.format_models(
            change.path, was_in_use=change.name in repository.detector.colors
        )

    async def _call(self, srv_type: Any, service: str, request: Any, timeout_s: float) -> Any:
        """Call an idempotent service. It retries, since discovery can lose a request."""
        if service not in self._clients:
            self._clients[service] = self._node.create_client(
                srv_type, service, callback_group=self.callback_group
            )
        client, deadline = self._clients[service], time.monotonic() + timeout_s
        futures: list[Future] = []
        while await self.wait_until(client.service_is_ready, deadline - time.monotonic()):
            futures.append(client.call_async(request))
            if done := await self.wait_until(
                lambda: [f for f in futures if f.done()], RETRY_PERIOD_S
            ):
                return done[0].result()
            if time.monotonic() > deadline:
                break
        raise BallDetectorError(
            f"{service} has not responded within {timeout_s:g} s; check the node"
        )

    def _on_timer(self) -> None:
        node, suffix = self._node, f"/{STATUS_TOPIC}"
        names = {
            topic.removesuffix(suffix)
            for topic, _ in node.get_topic_names_and_types()
            if topic.endswith(suffix) and node.count_publishers(topic)
        }
        for name in names - self._subscriptions.keys():
            callback = partial(self._on_status, name)
            self._subscriptions[name] = node.add_subscription(
                String, name + suffix, callback, STATUS_QOS
            )
        for name in self._subscriptions.keys() - names:
            node.destroy_subscription(self._subscriptions.pop(name))
        self.statuses = {name: self.statuses.get(name) for name in names}
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            waiter.set_result(None)

    def _on_status(self, name: str, message: String) -> None:
        # The dict is replaced and never modified, since the web server's thread reads it.
        self.statuses = self.statuses | {name: DetectorStatus.from_json(message.data)}
