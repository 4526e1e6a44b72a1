from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from ball_detector import Camera, Detector, locate
from ball_detector.errors import CameraError, InputError
from ball_detector.geometry import Circle
from support import precision, scenes

K = [400.0, 0, 310, 0, 410, 250, 0, 0, 1]
P = [350.0, 0, 320, 0, 0, 350, 240, 0, 0, 0, 1, 0]
DISTORTION_BY_MODEL = {
    "plumb_bob": [-0.3, 0.09, 0.001, -0.002, 0.0],
    "rational_polynomial": [0.5, 0.05, 0.001, 0.001, 0.01, 0.7, 0.05, 0.01],
    "equidistant": [0.03, -0.01, 0.002, 0.0],
}


def create_camera_info(model="plumb_bob", roi=(0, 0, 0, 0), **overrides):
    fields = {
        "width": 640,
        "height": 480,
        "k": K,
        "p": P,
        "d": DISTORTION_BY_MODEL.get(model, []),
        "binning_x": 0,
        "binning_y": 0,
    }
    x_offset, y_offset, width, height = roi
    region = SimpleNamespace(x_offset=x_offset, y_offset=y_offset, width=width, height=height)
    return SimpleNamespace(distortion_model=model, roi=region, **(fields | overrides))


def create_camera(model="plumb_bob", rectified=False, **overrides):
    return Camera.from_info(create_camera_info(model, **overrides), rectified=rectified)


@pytest.mark.parametrize("model", ["", *DISTORTION_BY_MODEL])
def test_position_error_is_below_2_percent_across_the_image(model):
    camera = create_camera(model) if model else scenes.create_pinhole_camera()
    relative_errors, _ = precision.measure_position_errors(camera, (0.3, 1.0), 24).T
    assert relative_errors.max() < 0.02


def test_position_error_is_below_2_percent_with_real_intrinsics(shared):
    paths = sorted((shared / "recordings/camera_info").iterdir())
    assert len(paths) == 4
    for path in paths:
        relative_errors, _ = precision.measure_position_errors(Camera.load(path), (0.3, 1.0), 12).T
        assert relative_errors.max() < 0.02, path


def test_covariance_covers_about_95_percent_of_errors():
    camera = scenes.create_pinhole_camera()
    _, squared_distances = precision.measure_position_errors(camera, (0.3, 3.0), 200).T
    assert 0.9 <= np.mean(squared_distances < precision.CHI_SQUARE_95) <= 0.99


def test_covariance_increases_with_range_and_occlusion():
    detector = Detector(scenes.get_model("red"))
    variances = []
    for radius, is_occluded in ((40, False), (40, True), (10, False)):
        frame = scenes.render_ball("red", Circle(320, 240, radius))
        if is_occluded:
            scenes.draw_occluder(frame, Circle(320, 240, radius), 0, 0.3)
        position = locate(detector.detect(frame).balls[0], scenes.create_pinhole_camera(), 0.067)
        assert position.xyz[2] == pytest.approx(0.0335 * np.hypot(500, radius) / radius, rel=0.02)
        variances.append(position.covariance[2, 2])
    assert min(variances[1:]) > 1.5 * variances[0]


def test_from_info_applies_binning_roi_and_rectification():
    cropped = create_camera(roi=(100, 60, 400, 300), binning_x=2, binning_y=2)
    assert (cropped.width, cropped.height) == (200, 150)
    expected_rays = create_camera().back_project(np.array([[120.0, 100]]))
    assert cropped.back_project(np.array([[10.0, 20]])) == pytest.approx(expected_rays, abs=1e-4)
    (ray,) = create_camera(rectified=True).back_project(np.array([[670.0, 240]]))
    assert ray == pytest.approx([0.5**0.5, 0, 0.5**0.5])


def test_back_project_inverts_the_distortion_or_returns_nan():
    camera = create_camera(d=[-0.4, 0, 0, 0, 0])  # invertible to 243 px from the principal point
    pixels = np.array([[310.0 + offset, 250] for offset in (0, 200, 235, 260, 320)])
    rays = camera.back_project(pixels)
    assert scenes.project_points(camera, rays[:3]) == pytest.approx(pixels[:3], abs=0.03)
    assert np.isnan(rays[3:]).all()


def test_from_info_falls_back_to_the_other_matrix_without_distortion():
    assert create_camera(k=[0.0] * 9, d=[0.0] * 5).matrix[0, 0] == 350
    assert create_camera(p=[0.0] * 12, d=[], rectified=True).matrix[0, 0] == 400


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"k": [0.0] * 9}, "K is zero"),
        ({"k": [np.nan] * 9, "p": [0.0] * 12, "d": []}, "K is zero"),
        ({"k": [1.0, 0, 0, 0, 1, 0, 0, 0, 1]}, "zero or invalid"),
        ({"model": "fov", "d": [0.9]}, "'fov'.*not supported"),
        ({"width": 700}, "700x480 .*640x480"),
        ({"k": [277.0, 0, 160, 0, 277, 120, 0, 0, 1]}, r"\(160, 120\), far from the centre"),
    ],
    ids=["zero K", "NaN K", "identity K", "fov model", "size mismatch", "K of another size"],
)
def test_invalid_camera_info_raises_camera_error(overrides, expected_message):
    with pytest.raises(CameraError, match=expected_message):
        create_camera(**overrides).require_size(640, 480)


def test_camera_load_raises_for_a_color_model_file(model_file):
    with pytest.raises(InputError, match="image_width"):
        Camera.load(model_file("red"))


def test_principal_point_far_off_center_on_one_axis_gives_a_warning():
    assert not create_camera().warning
    assert not create_camera(roi=(0, 0, 200, 100)).warning
    assert "far from the centre" in create_camera(height=280).warning


@pytest.mark.parametrize("coefficient_count", [4, 5, 8, 12, 14])
@pytest.mark.parametrize("model", ["plumb_bob", "rational_polynomial", ""])
def test_back_project_supports_every_opencv_coefficient_count(model, coefficient_count):
    distortion = np.linspace(0.02, 0.001, coefficient_count)
    camera = create_camera(model, d=distortion)
    pixels = np.array([[500.0, 400]])
    rays = camera.back_project(pixels)
    reprojected, _ = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), camera.matrix, distortion)
    assert reprojected[0] == pytest.approx(pixels, abs=0.03)
