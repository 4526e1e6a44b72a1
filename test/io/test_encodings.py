import contextlib
from types import SimpleNamespace

import numpy as np
import pytest

from ball_detector import Detector
from ball_detector.errors import FrameError, NoColorError
from ball_detector.geometry import Circle
from ball_detector.io.encodings import ENCODINGS, Decoder, decode_message
from ball_detector.simulation.render import COLORS, draw_ball
from support import encode, scenes

BALL = Circle(330.4, 240.6, 30)
PADDINGS_BYTES = (0, 7)


@pytest.fixture(scope="module")
def image():
    canvas = scenes.render_ball("red", BALL)
    draw_ball(canvas, Circle(150, 300, 45), COLORS["red"][::-1])
    return canvas


@pytest.fixture(scope="module")
def detector():
    return Detector(scenes.get_model("red"))


@pytest.fixture
def bridge():
    return pytest.importorskip("cv_bridge", reason="cv_bridge is not installed").CvBridge()


def assert_detects_only_ball(detector, message):
    (ball,) = detector.detect(decode_message(message)).balls
    assert (ball.x, ball.y) == pytest.approx((BALL.x, BALL.y), abs=0.6)


def test_raw_encodings_cover_every_supported_encoding():
    assert {name.lower() for name in encode.RAW_ENCODINGS} == set(ENCODINGS)


@pytest.mark.parametrize("padding", PADDINGS_BYTES)
@pytest.mark.parametrize("encoding", encode.RAW_ENCODINGS)
def test_ball_is_detected_in_raw_encoding(detector, image, encoding, padding):
    assert_detects_only_ball(detector, encode.to_raw_fields(image, encoding, padding))


@pytest.mark.parametrize("padding", PADDINGS_BYTES)
@pytest.mark.parametrize("encoding", ["bgr8", "rgb8", "bgra8", "rgba8", "yuyv", "uyvy"])
def test_crop_and_in_place_sampling_match_converted_image(detector, image, encoding, padding):
    buffer = decode_message(encode.to_raw_fields(image, encoding, padding))
    assert np.array_equal(buffer.crop((301, 7, 366, 300)), buffer.to_bgr()[7:300, 301:366])
    actual = detector.likelihood(buffer)
    expected = detector.likelihood(buffer.to_bgr())
    # OpenCV converts YUV in fixed point, so a few colours round into an adjacent lookup table bin.
    min_equal_fraction = 0.9999 if encoding in ("yuyv", "uyvy") else 1
    assert np.mean(actual == expected) >= min_equal_fraction


@pytest.mark.parametrize(
    "format_name",
    [
        *("jpeg", "jpg", "png", "", "rgb8; jpeg compressed bgr8", "bgra8; png compressed bgra8"),
        *("yuv422_yuy2; jpeg compressed bgr8", "rgb16; png compressed bgr16"),
    ],
)
def test_ball_is_detected_in_compressed_format(detector, image, format_name):
    pixels = image.astype(np.uint16) * 257 if "16" in format_name else image
    assert_detects_only_ball(detector, encode.to_compressed_fields(pixels, format_name))


def test_ball_is_detected_in_compressed_rgb_and_bayer_images(detector, image):
    message = encode.to_compressed_fields(image[..., ::-1], "rgb8; jpeg compressed rgb8")
    assert_detects_only_ball(detector, message)
    mosaic = encode.pack_rows(image, "bayer_grbg8")
    message = encode.to_compressed_fields(mosaic, "bayer_grbg8; png compressed ")
    assert_detects_only_ball(detector, message)


def test_encoding_override_replaces_message_encoding(image):
    message = encode.to_raw_fields(image, "yuyv")
    expected = decode_message(message).to_bgr()
    message.encoding = "yuv422"
    assert np.array_equal(decode_message(message, "yuyv").to_bgr(), expected)


@pytest.mark.parametrize(
    "encoding",
    [
        "bgr8",
        "rgb8",
        "bgra8",
        "rgba8",
        "yuv422",
        "bayer_rggb8",
        "bayer_gbrg8",
        "bayer_grbg8",
        "bayer_bggr8",
    ],
)
def test_decode_message_matches_cv_bridge(bridge, image, encoding):
    message = encode.to_raw_fields(image, encoding)
    assert np.array_equal(decode_message(message).to_bgr(), bridge.imgmsg_to_cv2(message, "bgr8"))


@pytest.mark.parametrize("padding", PADDINGS_BYTES)
@pytest.mark.parametrize(
    "encoding", ["rgb16", "bgr16", "rgba16", "bgra16", "bayer_rggb16", "16UC3"]
)
def test_ball_is_detected_in_16_bit_encoding(detector, image, encoding, padding):
    assert_detects_only_ball(detector, encode.to_raw_fields(image, encoding, padding))


def to_16_bit_fields(bgr, bit_depth, byte_order="<"):
    message = encode.to_raw_fields(bgr, "bgr16")
    samples = np.rint(bgr * ((2**bit_depth - 1) / 255)).astype(f"{byte_order}u2")
    message.data = samples.view(np.uint8).ravel()
    message.is_bigendian = byte_order == ">"
    return message


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("bit_depth", [10, 12, 14, 16])
def test_decoder_infers_bit_depth_and_keeps_it_for_dark_frame(image, bit_depth, byte_order):
    decoder = Decoder()
    for bgr in (image, image // 8):
        message = to_16_bit_fields(bgr, bit_depth, byte_order)
        assert np.array_equal(decoder.decode(message).to_bgr(), bgr)


@pytest.mark.parametrize("corrupt_count", [1, 10_000])
@pytest.mark.parametrize("corrupt_index", [0, 3, 40])
def test_corrupt_samples_do_not_change_the_bit_depth_of_later_frames(
    image, corrupt_count, corrupt_index
):
    decoder = Decoder()
    for index in range(corrupt_index + 2):
        message = to_16_bit_fields(image, 10)
        if index == corrupt_index:
            message.data[: 2 * corrupt_count] = 255
        decoder.decode(message)
    buffer = decoder.decode(to_16_bit_fields(image, 10))
    assert np.array_equal(buffer.to_bgr(), image)


def test_many_dark_frames_do_not_lower_the_bit_depth(image):
    decoder = Decoder()
    small_image = image[::8, ::8]
    for bgr in [small_image] * 30 + [small_image // 8] * 60:
        buffer = decoder.decode(to_16_bit_fields(bgr, 16))
        assert np.array_equal(buffer.to_bgr(), bgr)


def test_ball_is_detected_in_12_bit_png(detector, image):
    samples = image.astype(np.uint16) * 16
    message = encode.to_compressed_fields(samples, "bgr16; png compressed bgr16")
    assert_detects_only_ball(detector, message)


def test_raw_message_is_decoded_as_jpeg_only_when_data_is_valid_jpeg(detector, image):
    jpeg = encode.to_compressed_fields(image).data
    message = encode.to_raw_fields(image, "yuv422")
    message.data[: len(jpeg)] = jpeg
    assert_detects_only_ball(detector, message)
    message = encode.to_raw_fields(image)
    message.data[:3] = jpeg[:3]
    assert_detects_only_ball(detector, message)


def test_to_image_output_is_readable_by_cv_bridge(bridge, image):
    from std_msgs.msg import Header

    from ball_detector.ros.conversions import to_image

    for pixels, encoding in ((image, "bgr8"), (image[..., 0], "mono8")):
        message = to_image(Header(), pixels)
        assert np.array_equal(bridge.imgmsg_to_cv2(message, encoding), pixels)


@pytest.mark.parametrize(
    ("overrides", "error_pattern"),
    [
        ({"step": 0}, "step 0"),
        ({"step": 1919}, "step 1919"),
        ({"data": np.zeros(100, np.uint8)}, "100 bytes"),
        ({"width": 0, "height": 0}, "0x0"),
        ({"width": 9000, "step": 27000}, "9000x480.*8K"),
        ({"encoding": "nv99"}, "'nv99' is unknown"),
        ({"encoding": "yuyv", "width": 639}, "even size"),
        ({"encoding": "mono8"}, "no colour"),
        ({"encoding": "16UC1"}, "no colour"),
    ],
)
def test_decode_message_raises_for_malformed_message(image, overrides, error_pattern):
    message = encode.to_raw_fields(image)
    vars(message).update(overrides)
    with pytest.raises(FrameError, match=error_pattern):
        decode_message(message)


def test_decode_message_raises_for_mono_or_oversized_compressed_image(image):
    for original_encoding in ("yuv422_yuy2", "bayer_rggb8"):
        format_name = f"{original_encoding}; jpeg compressed mono8"
        message = encode.to_compressed_fields(image[..., 0], format_name)
        with pytest.raises(NoColorError, match="raw topic"):
            decode_message(message)
    message = encode.to_compressed_fields(np.zeros((2, 9000, 3), np.uint8), "png")
    with pytest.raises(FrameError, match="9000x2"):
        decode_message(message)


def create_random_raw_fields(rng, is_bigendian):
    encodings = [*encode.RAW_ENCODINGS, "rgb16", "bayer_bggr16", "mono8", "", "32FC3"]
    width, height, step = rng.integers(0, (12, 12, 50)).tolist()
    return SimpleNamespace(
        width=width,
        height=height,
        step=step,
        data=rng.integers(0, 256, rng.integers(0, 700), np.uint8),
        encoding=encodings[rng.integers(len(encodings))],
        is_bigendian=is_bigendian,
    )


def create_corrupt_compressed_fields(rng, valid_data):
    data = valid_data[: rng.integers(0, 3000)].copy()
    if len(data):
        data[rng.integers(0, min(len(data), 200))] = rng.integers(256)
    return SimpleNamespace(format="jpeg", data=data)


def test_random_message_decodes_or_raises_frame_error(detector, image):
    rng = np.random.default_rng(0)
    compressed_data = [
        encode.to_compressed_fields(image[200:280, 290:370], format_name).data
        for format_name in ("jpeg", "png")
    ]
    decoded_count = 0
    for trial in range(1500):
        if trial % 3:
            message = create_random_raw_fields(rng, is_bigendian=trial % 2)
        else:
            message = create_corrupt_compressed_fields(rng, compressed_data[trial % 2])
        with contextlib.suppress(FrameError):
            buffer = decode_message(message)
            assert detector.detect(buffer).mask.shape == buffer.to_bgr().shape[:2]
            decoded_count += 1
    assert decoded_count > 100
