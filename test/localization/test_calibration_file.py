"""Load the same intrinsics from the file formats of ROS, Kalibr and OpenCV."""

import cv2
import numpy as np
import pytest
import yaml

from ball_detector import Camera
from ball_detector.errors import InputError

K = [535.9, 0.0, 342.3, 0.0, 531.2, 235.6, 0.0, 0.0, 1.0]
D = [-0.02, 0.01, 0.0018, -0.0003]
SIZE_FIELDS = {"image_width": 640, "image_height": 480}
CAMERA_INFO_FIELDS = {"header": {"frame_id": "c"}, "width": 640, "height": 480, "binning_x": 0}
KALIBR_FIELDS = {
    "camera_model": "pinhole",
    "intrinsics": [K[0], K[4], K[2], K[5]],
    "distortion_coeffs": D,
    "resolution": [640, 480],
}


def format_ros_yaml(distortion_model):
    matrices = {"camera_matrix": {"data": K}, "distortion_coefficients": {"data": D}}
    return yaml.dump({**SIZE_FIELDS, **matrices, "distortion_model": distortion_model})


def assert_loads_expected_camera(path, is_fisheye):
    camera = Camera.load(path)
    assert (camera.width, camera.height, camera.is_fisheye) == (640, 480, is_fisheye)
    assert camera.matrix.ravel() == pytest.approx(K)
    assert np.trim_zeros(camera.distortion) == pytest.approx(D)


@pytest.mark.parametrize(
    ("text", "is_fisheye"),
    [
        (format_ros_yaml("plumb_bob"), False),
        ("# My camera\n---\n" + format_ros_yaml("fisheye"), True),
        (
            (yaml.dump(CAMERA_INFO_FIELDS | {"k": K, "d": D}) + "---\n") * 3 + "header:\n  fra",
            False,
        ),
        (
            yaml.dump(CAMERA_INFO_FIELDS | {"K": K, "D": D, "distortion_model": "equidistant"})
            + "---",
            True,
        ),
        (yaml.dump({"cam0": KALIBR_FIELDS | {"distortion_model": "radtan"}}), False),
        (yaml.dump({"cam0": KALIBR_FIELDS | {"distortion_model": "equidistant"}}), True),
    ],
    ids=["ros", "ros fisheye", "ros2 topic echo", "rostopic echo", "kalibr", "kalibr fisheye"],
)
def test_camera_load_reads_ros_and_kalibr_files(tmp_path, text, is_fisheye):
    (tmp_path / "camera.yaml").write_text(text)
    assert_loads_expected_camera(tmp_path / "camera.yaml", is_fisheye)


@pytest.mark.parametrize("is_fisheye", [False, True])
@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
def test_camera_load_reads_opencv_file_storage(tmp_path, suffix, is_fisheye):
    path = tmp_path / f"camera.{suffix}"
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    matrices = {"camera_matrix": np.reshape(K, (3, 3)), "distortion_coefficients": np.array([D])}
    for name, value in {**SIZE_FIELDS, "fisheye_model": int(is_fisheye), **matrices}.items():
        storage.write(name, value)
    storage.release()
    assert_loads_expected_camera(path, is_fisheye)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("# oST version 5.0 parameters\n\n[image]\n\nwidth\n640\n", "give the ost.yaml"),
        (yaml.dump({"cam0": KALIBR_FIELDS, "cam1": {}}), "several cameras"),
        (yaml.dump({"cam0": KALIBR_FIELDS | {"camera_model": "omni"}}), "omni"),
        (yaml.dump({"camera_matrix": K}), "has no image_width"),
        ("<opencv_storage>", "not usable"),
        (format_ros_yaml("fov"), "'fov'"),
    ],
    ids=["ost text", "two cameras", "omni model", "missing size", "truncated xml", "fov model"],
)
def test_camera_load_raises_for_an_unsupported_file(tmp_path, text, expected_message):
    (tmp_path / "camera.yaml").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        Camera.load(tmp_path / "camera.yaml")
