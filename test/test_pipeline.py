from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from ball_detector import CameraPose, Detector, Pipeline, PipelineConfig
from ball_detector.errors import InputError
from ball_detector.geometry import Circle
from ball_detector.io.encodings import decode_message
from ball_detector.localization.camera_registry import CameraRegistry
from support import encode, scenes


@pytest.fixture
def cameras():
    return CameraRegistry()


@pytest.fixture
def pipeline(cameras):
    return Pipeline(Detector(scenes.get_model("red")), PipelineConfig(0.067), cameras)


def render_ball_at(x):
    return scenes.render_ball("red", Circle(x, 240, 30))


def create_camera_info(frame_id, focal_px):
    return SimpleNamespace(
        header=SimpleNamespace(frame_id=frame_id),
        width=640,
        height=480,
        binning_x=0,
        binning_y=0,
        distortion_model="",
        k=scenes.create_pinhole_camera(focal_px).matrix.ravel(),
        d=np.zeros(5),
        p=np.zeros(12),
        roi=SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
    )


def test_two_cameras_on_one_topic_have_separate_tracks_and_intrinsics(pipeline, cameras):
    images = {"left": render_ball_at(300), "right": render_ball_at(330)}
    cameras.add_camera_info(create_camera_info("left", 500))
    pipeline.process_image(images["left"], 0, "left")
    assert "'right'" in pipeline.process_image(images["right"], 1e-9, "right").position_error
    cameras.add_camera_info(create_camera_info("right", 1000))
    tracks = {}
    for index, name in enumerate(["left", "right"] * 5, 1):
        (tracks[name],) = pipeline.process_image(images[name], index * 0.02, name).tracks
    assert [track.id for track in tracks.values()] == [1, 2]
    assert np.abs([track.velocity for track in tracks.values()]).max() < 1e-3
    ranges = [track.position.xyz[2] for track in tracks.values()]
    assert ranges == pytest.approx([0.56, 1.12], abs=0.01)


def test_camera_info_may_have_another_frame_id_than_its_image(pipeline, cameras):
    cameras.add_camera_info(create_camera_info("camera_link", 500))
    result = pipeline.process_image(render_ball_at(320), 0, "camera_optical")
    assert result.tracks[0].position


def test_sequence_numbers_in_frame_id_still_give_a_velocity(pipeline):
    for index in range(14):
        image = render_ball_at(200 + 5 * index)
        (track,) = pipeline.process_image(image, index / 10, str(index)).tracks
    assert track.pixel_velocity == pytest.approx((50, 0), abs=2)


def test_later_frames_do_not_change_a_frame_result():
    pose = CameraPose.from_height_and_pitch(0.3, 30)
    config = PipelineConfig(0.067, scenes.create_pinhole_camera(), pose)
    pipeline = Pipeline(Detector(scenes.get_model("red")), config)
    results = []
    descriptions = []
    for index in range(8):
        results.append(pipeline.process_image(render_ball_at(200 + index**2), index / 30))
        descriptions.append(repr((results[-1].tracks, results[-1].ground_positions)))
    assert results[-2].ground_positions[0].velocity
    assert [repr((result.tracks, result.ground_positions)) for result in results] == descriptions


@pytest.mark.parametrize(
    "fields",
    [
        *({"diameter": value} for value in (1e-300, -1, 67, float("nan"))),
        {"target": "largest"},
        {"camera_pose": CameraPose.from_height_and_pitch(0.3, 0)},
    ],
)
def test_pipeline_config_raises_for_an_invalid_field(fields):
    (field_name,) = fields
    with pytest.raises(InputError, match=field_name):
        PipelineConfig(**fields)


@pytest.mark.parametrize("size", [(160, 120), (1280, 720)])
def test_grey_image_labeled_as_bayer_gives_a_warning(pipeline, size):
    color = scenes.render_ball("blue", Circle(80, 60, 20), size=size)
    grey = cv2.cvtColor(color, cv2.COLOR_BGR2GRAY)[..., None].repeat(3, axis=2)
    for image, has_warning in ((grey, True), (color, False)):
        pipeline.process_image(decode_message(encode.to_raw_fields(image, "bayer_rggb8")), 0)
        assert bool(pipeline.get_grey_image_warning()) == has_warning
