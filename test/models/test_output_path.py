from pathlib import Path

import pytest

from ball_detector.errors import CalibrationError
from ball_detector.io.topics import select_detector
from ball_detector.models.output_path import (
    ModelInventory,
    ModelRequest,
    resolve_output_path,
)

MODELS_ROOT = Path("/models")
CAMERA_DIR = MODELS_ROOT / "cameras/front"
RED_PATH = Path("/custom/r.yaml")
BLUE_PATH = Path("/custom/b.yaml")
DEFAULT_PATH = Path("/share/yellow.yaml")
INHERITED_MODELS = {name: MODELS_ROOT / f"{name}.yaml" for name in ("red", "blue")}
EIGHT_MODELS = {f"c{index}": CAMERA_DIR / f"c{index}.yaml" for index in range(8)}


def resolve_request(mode="new", name="", output=None, **inventory_fields):
    read_only = frozenset([DEFAULT_PATH, *INHERITED_MODELS.values()])
    inventory = ModelInventory("/front", CAMERA_DIR, read_only=read_only, **inventory_fields)
    return resolve_output_path(ModelRequest(mode, name, output), inventory)


def create_startup_fields(**paths_by_name):
    return {"active": paths_by_name, "startup": paths_by_name}


@pytest.mark.parametrize(
    ("request_args", "inventory_fields", "expected_path", "expected_name", "expected_base"),
    [
        ((), {}, CAMERA_DIR / "ball.yaml", "ball", None),
        (("new", "pink"), {"saved": INHERITED_MODELS}, CAMERA_DIR / "pink.yaml", "pink", None),
        (("new", "red"), {"saved": INHERITED_MODELS}, CAMERA_DIR / "red.yaml", "red", None),
        (
            ("new", "red"),
            {"saved": {"red": CAMERA_DIR / "x.yml"}},
            CAMERA_DIR / "x.yml",
            "red",
            None,
        ),
        (
            (),
            {"saved": {"orange": CAMERA_DIR / "ball.yaml"}},
            CAMERA_DIR / "ball.yaml",
            "orange",
            None,
        ),
        (("new", "c3"), {"saved": EIGHT_MODELS}, CAMERA_DIR / "c3.yaml", "c3", None),
        ((), create_startup_fields(ball=DEFAULT_PATH), CAMERA_DIR / "ball.yaml", "ball", None),
        ((), create_startup_fields(red=RED_PATH), RED_PATH, "red", None),
        (
            (),
            create_startup_fields(red=RED_PATH, blue=BLUE_PATH),
            CAMERA_DIR / "ball.yaml",
            "ball",
            None,
        ),
        (
            ("new", "blue"),
            create_startup_fields(red=RED_PATH),
            CAMERA_DIR / "blue.yaml",
            "blue",
            None,
        ),
        (
            ("new", "blue"),
            create_startup_fields(red=RED_PATH, blue=BLUE_PATH),
            BLUE_PATH,
            "blue",
            None,
        ),
        (
            ("new", "", BLUE_PATH),
            {"output_name": "blue", **create_startup_fields(red=RED_PATH)},
            BLUE_PATH,
            "blue",
            None,
        ),
        (
            ("add",),
            {"saved": {"red": INHERITED_MODELS["red"]}},
            CAMERA_DIR / "red.yaml",
            "red",
            MODELS_ROOT / "red.yaml",
        ),
        (
            ("add",),
            {"startup": {"red": RED_PATH}, "active": {"blue": BLUE_PATH}},
            BLUE_PATH,
            "blue",
            BLUE_PATH,
        ),
        (
            ("background",),
            {"active": {"ball": DEFAULT_PATH}},
            CAMERA_DIR / "ball.yaml",
            "ball",
            DEFAULT_PATH,
        ),
        (("restore",), {"undoable": INHERITED_MODELS}, CAMERA_DIR / "blue.yaml", "blue", None),
        (("restore", "red"), {"undoable": INHERITED_MODELS}, CAMERA_DIR / "red.yaml", "red", None),
        (
            ("restore",),
            {
                "undoable": INHERITED_MODELS | {"pink": RED_PATH},
                **create_startup_fields(pink=RED_PATH),
            },
            RED_PATH,
            "pink",
            None,
        ),
        (
            ("restore",),
            {
                "undoable": {"pink": RED_PATH} | INHERITED_MODELS,
                **create_startup_fields(pink=RED_PATH),
            },
            CAMERA_DIR / "blue.yaml",
            "blue",
            None,
        ),
        (
            ("add", "red"),
            {"active": INHERITED_MODELS | {"pink": RED_PATH}},
            CAMERA_DIR / "red.yaml",
            "red",
            MODELS_ROOT / "red.yaml",
        ),
        (("forget", "red"), {"saved": INHERITED_MODELS}, CAMERA_DIR / "red.yaml", "red", None),
        (
            ("forget", "x"),
            {"damaged": {"x": CAMERA_DIR / "x.yaml"}},
            CAMERA_DIR / "x.yaml",
            "x",
            None,
        ),
    ],
)
def test_resolve_output_path_returns_path_name_and_base(
    request_args, inventory_fields, expected_path, expected_name, expected_base
):
    actual = resolve_request(*request_args, **inventory_fields)
    assert actual == (expected_path, expected_name, expected_base)


@pytest.mark.parametrize(
    ("request_args", "inventory_fields", "error_pattern"),
    [
        (("add",), {}, "no model to add to"),
        (("add",), {"saved": INHERITED_MODELS}, "give the `name`.*/front are: 'blue', 'red'"),
        (
            ("background", "pink"),
            create_startup_fields(red=RED_PATH),
            "no colour 'pink'.*are: 'red'",
        ),
        (("add", "pink", RED_PATH), {"output_name": "red"}, "holds the colour 'red', not 'pink'"),
        (("restore",), {"saved": INHERITED_MODELS}, "nothing to undo"),
        (("forget",), {"saved": INHERITED_MODELS}, "give the `name`.*'blue', 'red'"),
        (("forget", "red"), create_startup_fields(red=RED_PATH), "set the detector's `model`"),
        (("forget", "", RED_PATH), {}, "takes a name"),
        (("new", "ninth"), {"saved": EIGHT_MODELS}, "at most 8"),
        (("restore",), {"saved": EIGHT_MODELS, "undoable": INHERITED_MODELS}, "at most 8"),
        (("new", "red"), {"saved": {"blue": CAMERA_DIR / "red.yaml"}}, "holds the colour 'blue'"),
        (("new", "red", CAMERA_DIR / "x.yaml"), {"saved": INHERITED_MODELS}, "already has 'red'"),
        (
            (),
            {"shared": {RED_PATH: "/rear"}, **create_startup_fields(red=RED_PATH)},
            "also the model of /rear",
        ),
    ],
)
def test_resolve_output_path_raises_when_request_is_ambiguous_or_invalid(
    request_args, inventory_fields, error_pattern
):
    with pytest.raises(CalibrationError, match=error_pattern):
        resolve_request(*request_args, **inventory_fields)


def test_select_detector_matches_topic_or_namespace_and_raises_when_ambiguous():
    topics_by_detector = {"/a": "/cam0/image_rect", "/b": "/cam1/image_raw", "/rear/eyes": "/cam2"}
    assert select_detector(topics_by_detector, "/", "/cam1/image_raw/compressed") == "/b"
    assert select_detector(topics_by_detector, "/", "/cam0/image_raw") == "/a"
    assert select_detector(topics_by_detector, "/", "/cam2") == "/rear/eyes"
    assert select_detector(topics_by_detector, "/rear") == "/rear/eyes"
    assert select_detector({"/rear/eyes": "/cam2"}, "/") == "/rear/eyes"
    assert select_detector(topics_by_detector, "/front") is None
    assert select_detector(topics_by_detector, "/front", "/cam3") is None
    for topic, cause in (("", "several detectors"), ("/cam3", "no detector reads /cam3")):
        with pytest.raises(CalibrationError, match=f"(?s){cause}.*detector:=/a .*detector:=/b "):
            select_detector(topics_by_detector, "/", topic)
