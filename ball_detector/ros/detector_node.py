"""The detector node."""

from __future__ import annotations

from std_msgs.msg import Header

from ball_detector import defaults
from ball_detector.detector_config import DetectorConfig
from ball_detector.io.image import ImageBuffer
from ball_detector.io.topics import get_stamp_ns
from ball_detector.live_detector import LiveDetector
from ball_detector.models.repository import ModelRepository
from ball_detector.ros.base import BaseNode
from ball_detector.ros.diagnostics import DiagnosticsPublisher
from ball_detector.ros.flow_control import FrameAckPublisher
from ball_detector.ros.ground_publisher import GroundPublisher
from ball_detector.ros.model_reloader import ModelReloader
from ball_detector.ros.preview_publisher import PreviewPublisher
from ball_detector.ros.publishers import ResultPublishers
from ball_detector.ros.subscribers import CameraInfoSubscriber, ImageOptions, ImageSubscriber

POLL_PERIOD_S = 0.25  # of the ROS graph and the model files
POLLS_PER_DIAGNOSTIC = 4


class DetectorNode(BaseNode[DetectorConfig]):
    """Publishes the balls in each frame of `image`."""

    def __init__(self) -> None:
        super().__init__(defaults.DETECTOR_NODE_NAME, DetectorConfig)
        config, topic = self.config, self.resolve_topic_name("image")
        self._camera_info = CameraInfoSubscriber(self, topic)
        self._live = LiveDetector(
            ModelRepository(self.full_name), config, topic, self._camera_info.cameras
        )
        self._outputs = ResultPublishers(self, config.queue_depth)
        self._reloader = ModelReloader(self, self._live, self._outputs.set_models)
        self._acks = FrameAckPublisher(self, topic, config.queue_depth, self._outputs.is_delivered)
        self._images = ImageSubscriber(self, "image", self._on_frame, _get_image_options(config))
        self._ground = GroundPublisher(self, config, self._outputs.publish_ground)
        self._diagnostics = DiagnosticsPublisher(self, self._live, self._images, self._ground)
        self._preview = PreviewPublisher(self)
        self._poll_count = 0
        self.apply_config(config, set())
        self._camera_info.match_publisher(_needs_camera_info(config))
        self.add_timer(POLL_PERIOD_S, self._poll)
        self.log_info(f"ready, and listening on {topic}")

    def apply_config(self, config: DetectorConfig, set_names: set[str]) -> None:
        """Swap the models or the settings. The node has one thread, so this is between frames."""
        self._live.reconfigure(config, set_names)  # only this can raise, so it comes first
        self._reloader.publish_status()
        self._ground.reconfigure(config, set_names)
        self._images.set_options(_get_image_options(config))
        if not config.enabled:
            self._images.unsubscribe()
            self._diagnostics.pause()

    def _on_frame(self, header: Header, image: ImageBuffer) -> None:
        pipeline, stamp_ns = self._live.pipeline, get_stamp_ns(header)
        detection = pipeline.detector.detect(image)
        # A single ball is the target, so its centroid need not wait for the tracker, unless a weak
        # candidate could continue another track.
        is_published = len(detection.balls) == 1 and not detection.has_weak_balls
        if is_published:
            self._outputs.publish_centroids(header, detection.balls)
        optical_header = self._ground.get_optical_header(header)
        moving_pose = self._ground.estimate_moving_pose(optical_header)
        pose = moving_pose or (view.camera_pose if (view := self._ground.recent_view) else None)
        result = pipeline.process_detection(
            image, detection, stamp_ns / 1e9, header.frame_id, pose, bool(moving_pose)
        )
        if result.tracks and not is_published:
            self._outputs.publish_centroids(header, [track.ball for track in result.tracks])
        self._outputs.publish_tracks(optical_header, result.tracks, self.config.ball_diameter)
        self._ground.add_frame(optical_header, result.tracks)
        published_ns = self.get_clock().now().nanoseconds
        self._outputs.publish_images(header, result)
        self._diagnostics.add_frame(result, stamp_ns, published_ns)
        self._acks.acknowledge_frame()
        self._preview.publish(result, self._ground.recent_view)

    def _poll(self) -> None:
        config = self.config
        if config.enabled:
            self._images.match_publisher()
            self._ground.publish_pending()
        self._camera_info.match_publisher(_needs_camera_info(config))
        if config.enabled and self._images.has_publisher and not self._camera_info.is_pending:
            self._acks.confirm_delivery()
        self._reloader.poll()
        self._preview.poll_subscribers()
        self._poll_count += 1
        if self._poll_count % POLLS_PER_DIAGNOSTIC == 0:
            self._diagnostics.publish()


def _get_image_options(config: DetectorConfig) -> ImageOptions:
    return ImageOptions(config.reliability, config.encoding, config.queue_depth)


def _needs_camera_info(config: DetectorConfig) -> bool:
    return config.enabled and config.ball_diameter > 0


create_node = DetectorNode
