import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from ball_detector.errors import InputError, NoColorError
from ball_detector.geometry import Circle
from ball_detector.io.sources import open_source, read_image
from support import encode, scenes

IMAGE = scenes.render_ball("red", Circle(60, 40, 20), size=(160, 120))
EXIF_ORIENTATION_TAG = 0x0112


def test_read_image_handles_alpha_16_bits_and_exif_rotation(tmp_path):
    cv2.imwrite(str(tmp_path / "alpha.png"), cv2.cvtColor(IMAGE, cv2.COLOR_BGR2BGRA))
    cv2.imwrite(str(tmp_path / "16_bit.png"), IMAGE.astype(np.uint16) * 257)
    for name in ("alpha.png", "16_bit.png"):
        assert np.array_equal(read_image(tmp_path / name).to_bgr(), IMAGE)

    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = 6  # rotate 90° clockwise for display
    jpeg_path = tmp_path / "é 1.JPG"
    rotated_rgb = np.rot90(IMAGE[..., ::-1]).copy()
    Image.fromarray(rotated_rgb).save(jpeg_path, exif=exif, quality=95)
    actual = read_image(jpeg_path).to_bgr()
    assert cv2.absdiff(actual, IMAGE).mean() < 4


def test_directory_is_read_in_natural_order_and_skips_invalid_files(tmp_path, caplog):
    for name in ("frame10.png", "frame9.png", "Frame11.png", "ball.report.png"):
        cv2.imwrite(str(tmp_path / name), IMAGE)
    for name in ("._frame9.png", "frame12.png", "notes.txt"):
        (tmp_path / name).write_text("not an image")
    names = [frame.name for frame in open_source(tmp_path).read_valid_frames()]
    assert names == ["frame9.png", "frame10.png", "Frame11.png"]
    assert "frame12.png" in caplog.text


def test_missing_or_unreadable_source_raises(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        open_source(tmp_path / "missing.mp4")
    with pytest.raises(InputError, match="no images"):
        open_source(tmp_path)
    (tmp_path / "corrupt.mp4").write_bytes(b"\0" * 99)
    with pytest.raises(InputError, match="readable video"):
        open_source(tmp_path / "corrupt.mp4")
    cv2.imwrite(str(tmp_path / "mono.png"), IMAGE[..., 0])
    with pytest.raises(NoColorError):
        list(open_source(tmp_path / "mono.png").read_valid_frames())


def test_truncated_video_yields_remaining_frames_and_logs_warning(tmp_path, caplog):
    path = encode.write_video(tmp_path / "clip.avi", [IMAGE] * 40, frame_rate=20)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    stamps_ns = [frame.stamp_ns for frame in open_source(path).read_valid_frames()]
    assert 15 < len(stamps_ns) < 25
    assert np.diff(stamps_ns) == pytest.approx(5e7)
    assert f"{len(stamps_ns)} of its 40 frames" in caplog.text


def test_unreadable_file_error_has_repair_hint_only_for_mp4(tmp_path):
    for name, hint in (("notes.json", "give a file such as"), ("clip.mp4", "needs repair")):
        (tmp_path / name).write_text("{}")
        with pytest.raises(InputError, match=hint) as exc_info:
            open_source(tmp_path / name)
        has_repair_hint = "repair" in str(exc_info.value).replace(str(tmp_path), "")
        assert has_repair_hint == name.endswith("mp4")


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_video_rotation_metadata_is_applied(tmp_path, quarter_turns):
    path = encode.write_video(tmp_path / "phone.mp4", [IMAGE], codec="mp4v")
    # The `tkhd` box holds the clockwise rotation matrix as 16.16 fixed-point numbers.
    cos, sin = {1: (0, 1), 2: (-1, 0), 3: (0, -1)}[quarter_turns]
    matrix = [value << 16 for value in (cos, sin, 0, -sin, cos)]
    data = bytearray(path.read_bytes())
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, *matrix)
    path.write_bytes(data)
    actual = next(open_source(path).read_valid_frames()).bgr
    expected = np.rot90(IMAGE, -quarter_turns).copy()
    assert cv2.absdiff(actual, expected).mean() < 6
