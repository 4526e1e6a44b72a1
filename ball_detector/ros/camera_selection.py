"""Decide which detector and which image topic a calibration node is for."""

from __future__ import annotations

import time
from pathlib import Path

from ball_detector.errors import CalibrationError
from ball_detector.io.topics import is_same_camera, resolve_detector_name, select_detector
from ball_detector.ros.base import BaseNode
from ball_detector.ros.discovery import DetectorDiscovery
from ball_detector.ros.parameters import CalibrationConfig
from ball_detector.ros.subscribers import ImageOptions, ImageSubscriber, list_camera_topics

DISCOVERY_TIME_S = 3.5  # Fast DDS announces its participants every 3 s


class CameraSelector(DetectorDiscovery):
    """Applies the node's `detector` parameter, namespace and remapping to the ROS graph."""

    def __init__(self, node: BaseNode[CalibrationConfig]) -> None:
        super().__init__(node)
        self._discovery_deadline = time.monotonic() + DISCOVERY_TIME_S

    async def wait_for_detectors(self) -> None:
        """Wait until the relevant detectors have been discovered, and their statuses received."""
        configured, timeout_s = self._get_configured_name(), self._node.config.timeout
        await self.wait_until(
            lambda: configured in self.statuses, self._discovery_deadline - time.monotonic()
        )

        def list_unresponsive() -> list[str]:
            return [
                n for n, status in self.statuses.items() if not status and configured in (n, None)
            ]

        if not await self.wait_until(lambda: not list_unresponsive(), timeout_s):
            raise CalibrationError(
                f"the detector {list_unresponsive()[0]} has not responded for {timeout_s:g} s, so "
                "its "
                "model files are unknown; check or stop it, or set `detector` to another"
            )

    def select_detector(self, topic: str, output: Path | None) -> str:
        """Return the name of the detector whose colours change, given the calibrated topic."""
        topics = {
            status.name: status.image_topic
            for status in self.running
            # With an output, only the detectors that it concerns matter.
            if not output
            or is_same_camera(status.image_topic, topic)
            or (not topic and str(output) in status.checksums)
        }
        namespace = self._node.get_namespace()
        name = self._get_configured_name() or select_detector(topics, namespace, topic)
        children = [other for other in self.statuses if other.startswith(f"{name}/")]
        if children and name not in self.statuses:
            raise CalibrationError(f"{name} is a namespace; give -p detector:={children[0]}")
        return name or resolve_detector_name(f"{namespace.rstrip('/')}/")

    async def select_topic(self, current: str | None) -> str:
        """Return `image` if it is remapped, else the detector's topic, `image` or the only one.

        `current` is a topic that already delivers frames, which only the detector's displaces.
        """
        node, default = self._node, self._node.resolve_topic_name("image")
        if node.is_remapped("image"):
            return "image"
        await self.wait_until(
            lambda: {default, self._get_detector_topic()} & set(list_camera_topics(node)),
            self._discovery_deadline - time.monotonic(),
        )
        topics, detector_topic = list_camera_topics(node), self._get_detector_topic()
        if detector_topic and (detector_topic in topics or not topics):
            return detector_topic
        if current or default in topics or not topics:
            return current or "image"
        topics = [t for t in topics if t.removesuffix("/compressed") not in set(topics) - {t}]
        color_topics = await self._find_color_topics(topics) if len(topics) > 1 else topics
        if len(color_topics) != 1:
            raise CalibrationError(
                f"{len(color_topics)} of these image topics have colour: {', '.join(topics)}; "
                f"choose one with: --ros-args -r image:={(color_topics or topics)[0]}"
            )
        return color_topics[0]

    def _get_configured_name(self) -> str | None:
        detector = self._node.config.detector
        return resolve_detector_name(detector, self._node.get_namespace()) if detector else None

    def _get_detector_topic(self) -> str | None:
        topics = {status.name: status.image_topic for status in self.running}
        name = self._get_configured_name() or select_detector(topics, self._node.get_namespace())
        return topics.get(name or "")

    async def _find_color_topics(self, topics: list[str]) -> list[str]:
        options = ImageOptions(self._node.config.reliability, self._node.config.encoding)
        subscribers = [
            ImageSubscriber(self._node, topic, lambda *_: None, options, logs_errors=False)
            for topic in topics
        ]
        await self.wait_until(
            lambda: all(subscriber.received_count for subscriber in subscribers), DISCOVERY_TIME_S
        )
        for subscriber in subscribers:
            subscriber.unsubscribe()
        return [
            subscriber.topic
            for subscriber in subscribers
            if subscriber.received_count and not subscriber.error
        ]
