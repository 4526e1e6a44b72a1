from pathlib import Path

import pytest

from ball_detector.datasets.annotations import Dataset
from ball_detector.datasets.class_mapping import map_classes_to_colors
from ball_detector.errors import InputError

RED_AND_BLUE = ["red", "blue"]


def create_dataset(classes, **fields):
    return Dataset(Path(), {}, classes, **fields)


@pytest.mark.parametrize(
    ("classes", "colors", "class_options", "expected"),
    [
        ([""], RED_AND_BLUE, [], {"": ""}),
        (
            ["Red Ball", "ball-blue", "robot"],
            RED_AND_BLUE,
            [],
            {"Red Ball": "red", "ball-blue": "blue"},
        ),
        (["red cargo", "blue cargo"], RED_AND_BLUE, [], {"red cargo": "red", "blue cargo": "blue"}),
        (["ball", "red robot"], RED_AND_BLUE, [], {"ball": ""}),
        (["basketball", "basketball hoop"], ["orange"], [], {"basketball": "orange"}),
        (["1"], ["ball"], [], {"1": "ball"}),
        (["RedBall", "blueball"], RED_AND_BLUE, [], {"RedBall": "red", "blueball": "blue"}),
        (["ball", "ball holder", "meatballs"], ["red"], [], {"ball": ""}),
        (["ball", "red"], ["ball", "red"], [], {"ball": "ball", "red": "red"}),
        (["0", "1", "2"], RED_AND_BLUE, ["0=red", "1=red"], {"0": "red", "1": "red"}),
        (["red ball", "blue ball"], ["red"], ["RED BALL"], {"red ball": "red"}),
        (["a=b", "c"], ["red"], ["a=b"], {"a=b": "red"}),
    ],
)
def test_classes_map_to_colors(classes, colors, class_options, expected):
    assert map_classes_to_colors(create_dataset(classes), colors, class_options) == expected


@pytest.mark.parametrize(
    ("classes", "colors", "class_options", "message"),
    [
        (["bola", "gawang"], ["ball"], [], "'bola', 'gawang'.*--class bola=ball"),
        (["red ball", "blue ball"], ["red"], [], "add its --model.*--class 'red ball'"),
        (["red cargo", "blue cargo"], ["red"], [], "'blue cargo' matches no model"),
        (["red", "blue", "robot"], ["red"], [], "'blue' matches no model"),
        (["red_robot", "cargo"], ["red"], [], "matches no model.*--class"),
        (["red ball"], ["blue"], [], "matches no model.*--class"),
        (["tennis ball"], RED_AND_BLUE, [], "matches no model.*--class"),
        (["red cargo", "red robot"], ["red"], [], "matches no model.*--class"),
        (["ball", "red"], ["red"], [], "class 'ball'"),
        (["a", "b"], RED_AND_BLUE, ["a"], "matches no model.*--class"),
        (["person"], ["ball"], [], "--class person=ball"),
        (["meatballs"], ["ball"], [], "--class meatballs=ball"),
        (["a"], RED_AND_BLUE, ["b=red"], "only 'a'"),
        (["a"], RED_AND_BLUE, ["a=pink"], "use 'red', 'blue'"),
    ],
)
def test_ambiguous_class_raises_and_lists_the_options(classes, colors, class_options, message):
    with pytest.raises(InputError, match=message):
        map_classes_to_colors(create_dataset(classes), colors, class_options)


def test_color_with_no_model_raises_except_in_a_fit():
    dataset = create_dataset(["ours", "theirs"], classes_are_colors=True)
    with pytest.raises(InputError, match="'theirs'"):
        map_classes_to_colors(dataset, ["ours"])
    assert map_classes_to_colors(dataset, ["ours"], is_fit=True) == {"ours": "ours"}


def test_fit_raises_when_a_color_word_may_be_another_object():
    with pytest.raises(InputError, match="'sports ball'"):
        map_classes_to_colors(create_dataset(["orange", "sports ball"]), ["orange"], is_fit=True)


def test_unused_class_is_not_matched():
    for unused in ("ball", "meatballs"):
        with pytest.raises(InputError, match="--class robot=blue"):
            map_classes_to_colors(create_dataset(["robot"], unused_classes=[unused]), ["blue"])
    assert map_classes_to_colors(create_dataset(["red"], unused_classes=["blue"]), ["red"]) == {
        "red": "red"
    }
