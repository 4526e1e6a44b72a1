import re

import pytest

from ball_detector.io.topics import is_rectified, to_topic_token


@pytest.mark.parametrize(
    "topic",
    [
        "/camera/rect/image",
        "/camera/image_rect_color/compressed",
        "/cam/image_undistorted",
        "/zed/rgb/rect/image/compressed",
        "/camera/infra1/image_rect_raw",
        "/rectified/image_raw",
    ],
)
def test_is_rectified_returns_true_for_rectified_topic(topic):
    assert is_rectified(topic)


@pytest.mark.parametrize(
    "topic", ["image", "/camera/image_raw", "/rect/raw/image", "/direct/image", "/rect/a/b/image"]
)
def test_is_rectified_returns_false_for_raw_topic(topic):
    assert not is_rectified(topic)


def test_to_topic_token_returns_unique_valid_token_for_each_name():
    names = ["红", "蓝", "красный", "ball", "a b", "a-b", "a_b", "7", "dark red"]
    tokens = {name: to_topic_token(name, names) for name in names}
    assert len(set(tokens.values())) == len(names)
    assert all(re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", token) for token in tokens.values())
    expected = {"ball": "ball", "a_b": "a_b", "7": "ball_7", "dark red": "dark_red"}
    assert {name: tokens[name] for name in expected} == expected
    assert to_topic_token("红", ["红"]) == tokens["红"]
