"""Stop-and-wait flow control between the player and a detector, so that a replay loses no frame.

The detector acknowledges each frame by publishing its count of processed frames. It repeats that
count only when its subscribers have received all its outputs, so a repeat confirms delivery.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy
from std_msgs.msg import UInt64

from ball_detector.errors import BallDetectorError
from ball_detector.ros.base import BaseNode
from ball_detector.ros.parameters import PlayerConfig

MAX_LIVE_QUEUE_DEPTH = 10  # with a queue no deeper than this, a slow subscriber is not waited for


def get_ack_topic(detector: str, image_topic: str) -> str:
    """Return the topic of the counts. It includes the image topic, as node names may repeat."""
    return f"{detector}/frames_done{image_topic}"


class FrameAckPublisher:
    """The detector's side. It publishes nothing without a subscriber.

    Parameters
    ----------
    queue_depth
        The number of messages that each output keeps for a slow subscriber.
    is_delivered
        Returns whether the subscribers have received every output so far.
    """

    def __init__(
        self, node: BaseNode, image_topic: str, queue_depth: int, is_delivered: Callable[[], bool]
    ) -> None:
        self._publisher = node.add_publisher(UInt64, get_ack_topic("~", image_topic), 10)
        self._queue_depth = queue_depth
        self._is_delivered = is_delivered
        self._processed_count = 0
        self._delivered_count = 0

    def acknowledge_frame(self) -> None:
        """Count a frame, and acknowledge it unless the outputs' queues are full."""
        self._processed_count += 1
        backlog = self._processed_count - self._delivered_count
        is_full = backlog >= self._queue_depth > MAX_LIVE_QUEUE_DEPTH
        if self._publisher.get_subscription_count() and not is_full:
            self._publisher.publish(UInt64(data=self._processed_count))

    def confirm_delivery(self) -> None:
        """Repeat the count, if every output has been delivered."""
        if self._publisher.get_subscription_count() and self._is_delivered():
            self._delivered_count = self._processed_count
            self._publisher.publish(UInt64(data=self._processed_count))


@dataclass
class _DetectorProgress:
    initial_count: int | None = None  # the first that the player received
    acknowledged_count: int = 0  # since then
    is_delivered: bool = False


class FlowController:
    """The player's side. It discovers the detectors on its image topic, and waits for them."""

    def __init__(
        self,
        node: BaseNode[PlayerConfig],
        image_publisher: Publisher,
        msg_type: str,
        on_ack: Callable[[], None],
    ) -> None:
        self.sent_count = 0
        self._node = node
        self._image_publisher = image_publisher
        self._topic = image_publisher.topic_name
        self._msg_type = msg_type
        self._on_ack = on_ack
        self._detectors: dict[str, _DetectorProgress] = {}
        self._last_progress_s = time.monotonic()

    @property
    def has_detectors(self) -> bool:
        """Whether any detector is being waited for."""
        return bool(self._detectors)

    def count_sent_frame(self) -> None:
        """Count a published frame."""
        self.sent_count += 1

    def is_ready(self) -> bool:
        """Return whether enough detectors will receive the first frame. Raise on timeout."""
        subscriptions = [
            info
            for info in self._node.get_subscriptions_info_by_topic(self._topic)
            if info.topic_type == self._msg_type
            and info.qos_profile.durability != DurabilityPolicy.TRANSIENT_LOCAL
        ]
        for info in subscriptions:
            name = f"{info.node_namespace.rstrip('/')}/{info.node_name}"
            is_new = "_UNKNOWN_" not in name and name not in self._detectors
            if is_new and self._node.count_publishers(get_ack_topic(name, self._topic)):
                self._add_detector(name)
        if required_count := max(self._node.config.detectors, len(self._detectors)):
            ready_count = sum(
                progress.initial_count is not None for progress in self._detectors.values()
            )
            is_matched = self._image_publisher.get_subscription_count() >= len(subscriptions)
            if ready_count < required_count or not is_matched:
                self._raise_on_timeout(f"no detector became ready on {self._topic}")
                return False
        self._last_progress_s = time.monotonic()
        return True

    def can_send(self) -> bool:
        """Return whether every frame so far is acknowledged. Raise on timeout."""
        return self._poll_detectors(lambda progress: progress.acknowledged_count >= self.sent_count)

    def is_complete(self) -> bool:
        """Return whether the outputs of every frame have been delivered. Raise on timeout."""
        return self._poll_detectors(
            lambda progress: (
                progress.acknowledged_count >= self.sent_count and progress.is_delivered
            )
        )

    def _poll_detectors(self, condition: Callable[[_DetectorProgress], bool]) -> bool:
        if all(map(condition, self._detectors.values())):
            self._last_progress_s = time.monotonic()
            return True
        counts = {name: progress.acknowledged_count for name, progress in self._detectors.items()}
        slowest = min(counts, key=counts.__getitem__)
        self._raise_on_timeout(
            f"{slowest} acknowledged {counts[slowest]} of {self.sent_count} frames"
        )
        return False

    def _raise_on_timeout(self, state: str) -> None:
        timeout_s = self._node.config.timeout
        if time.monotonic() - self._last_progress_s > timeout_s:
            raise BallDetectorError(
                f"the replay is incomplete: {state}, and nothing changed for {timeout_s:g} s; "
                "check the detector's log for a skipped frame, check for a frozen subscriber, or "
                "raise `timeout`"
            )

    def _add_detector(self, name: str) -> None:
        self._detectors[name] = progress = _DetectorProgress()

        def on_count(message: UInt64) -> None:
            if progress.initial_count is None:
                progress.initial_count = message.data
            count = message.data - progress.initial_count
            progress.is_delivered = count == progress.acknowledged_count
            if not progress.is_delivered:
                progress.acknowledged_count = count
                self._last_progress_s = time.monotonic()
            self._on_ack()

        self._node.add_subscription(UInt64, get_ack_topic(name, self._topic), on_count, 10)
