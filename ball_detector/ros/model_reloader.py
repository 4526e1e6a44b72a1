"""Reload a detector's model files when they change, and publish its status."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import String

from ball_detector.color.model import ColorModel
from ball_detector.live_detector import LiveDetector
from ball_detector.models.active_models import ActiveModels
from ball_detector.ros.base import BaseNode

STATUS_TOPIC = "models_in_use"  # under the detector's name
STATUS_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class ModelReloader:
    """Swaps a detector's models between frames, on the node's own thread.

    Building a lookup table takes several frame periods, so for a changed file a worker thread
    first fills the table cache. It modifies nothing else.

    Parameters
    ----------
    on_models
        Is called with the first set of models, and with each different one.
    """

    def __init__(
        self, node: BaseNode, live: LiveDetector, on_models: Callable[[Sequence[ColorModel]], None]
    ) -> None:
        self._node = node
        self._live = live
        self._on_models = on_models
        self._announced: ActiveModels | None = None
        self._worker = ThreadPoolExecutor(1)
        self._table_build: Future | None = None
        descriptor = ParameterDescriptor(
            description="The files loaded at start-up.", read_only=True
        )
        paths = [str(path) for path in live.active.models]
        node.declare_parameter("startup_models", paths, descriptor, ignore_override=True)
        self._publisher = node.add_publisher(String, f"~/{STATUS_TOPIC}", STATUS_QOS)

    def poll(self) -> None:
        """Reload the files if they have changed. Call this periodically."""
        if self._table_build and self._table_build.done():
            self._table_build = None
            self._live.reload_models()
            if self._live.reload_error:
                self._node.get_logger().warning(self._live.reload_error)
            self.publish_status()
        elif not self._table_build and self._live.active.has_changed():
            self._table_build = self._worker.submit(self._live.fill_table_cache)

    def publish_status(self) -> None:
        """Publish the detector's status, and announce its models if they have changed."""
        active, previous = self._live.active, self._announced
        if not previous or (active.models, active.warnings) != (previous.models, previous.warnings):
            self._announced = active
            self._on_models(list(active.models.values()))
            self._log_models(active)
        self._publisher.publish(String(data=self._live.create_status().to_json()))

    def _log_models(self, active: ActiveModels) -> None:
        logger = self._node.get_logger()
        for warning in active.warnings:
            logger.warning(warning)
        for path, model in active.models.items():
            if active.uses_default_model:
                logger.warning(
                    f"no calibration is saved, so the default yellow model is in use ({path}); "
                    "to calibrate your ball: ros2 run ball_detector calibration_node",
                )
            else:
                logger.info(f"using the model {model.name!r} from {path}")
