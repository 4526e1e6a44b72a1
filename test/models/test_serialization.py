import contextlib
import errno
import os
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ball_detector import Detector, load_model, save_model
from ball_detector.color.model import Thresholds
from ball_detector.errors import CalibrationError, InputError, ModelError
from ball_detector.models.output_path import ModelRequest
from ball_detector.models.repository import ModelRepository
from ball_detector.models.serialization import serialize_model
from support import scenes
from support.models import list_backup_paths

FORMAT_1_PATH = Path(__file__).with_name("format_1.yaml")
FORMAT_2_PATH = Path(__file__).with_name("format_2.yaml")
MINIMAL_YAML = """space: rgb
ball:
  - mean: [150.0, 145.0, 60.0]
    covariance: [[220.0, 148.0, 0.001], [148.0, 149.0, -19.0], [0.001, -19.0, 394.0]]
"""


def load_from_text(directory, text, name="ball.yaml"):
    path = directory / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_model(path)


def test_save_and_load_round_trip_is_exact(tmp_path):
    model = scenes.get_model("red")
    save_model(model, tmp_path / "m.yaml")
    reloaded = load_model(tmp_path / "m.yaml")
    assert reloaded.source == {key: str(value) for key, value in model.source.items()}
    assert serialize_model(replace(reloaded, source=model.source)) == serialize_model(model)


def test_load_model_reads_every_field_of_format_1():
    model = load_model(FORMAT_1_PATH)
    assert (model.name, model.space.name, model.source["frames"]) == ("red", "chroma", "4")
    assert model.ball.weights == (0.75, 0.25)
    assert model.ball.components[1].mean.tolist() == [50.0, 25.0, 70.0]
    assert model.ball.components[1].variance_floor == 0.2
    assert model.background.components[0].covariance[2, 2] == 100
    assert (model.light.exposure_stops, model.light.white_balance) == (0.4, 0.05)
    assert model.thresholds == Thresholds(probability=0.95, log_ratio=1.5, sure_log_ratio=4.5)


def test_load_model_reads_every_field_of_format_2():
    model = load_model(FORMAT_2_PATH)
    assert model.thresholds == Thresholds(0.95, 1.5, 4.5, 3.25, 2.5, -0.5)
    format_1_model = load_model(FORMAT_1_PATH)
    model = replace(model, thresholds=format_1_model.thresholds)
    assert serialize_model(model) == serialize_model(format_1_model)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + MINIMAL_YAML,
        MINIMAL_YAML.replace("\n", "\r\n"),
        MINIMAL_YAML.replace(".0,", ",").replace(".0]", "]"),
        MINIMAL_YAML.replace("0.001", "1e-3"),
        MINIMAL_YAML.upper(),
        MINIMAL_YAML.replace(": ", ":   ").replace("\n", "  \n\n"),
        "# My ball\n---\n" + MINIMAL_YAML,
        MINIMAL_YAML.replace("- mean", "  mean"),
    ],
)
def test_yaml_format_variants_load_as_same_model(tmp_path, text):
    actual = load_from_text(tmp_path, text)
    expected = load_from_text(tmp_path, MINIMAL_YAML)
    assert serialize_model(actual) == serialize_model(expected)


def test_load_model_accepts_tilde_space_and_non_ascii_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "ballé jaune.yaml").write_text(MINIMAL_YAML)
    assert load_model("~/ballé jaune.yaml").name == "ballé jaune"


@pytest.mark.parametrize(
    ("text", "error_pattern"),
    [
        (MINIMAL_YAML.replace(", 60.0]", "]"), r"ball\[0\]: mean is .* give 3 finite"),
        (MINIMAL_YAML.replace("150.0", ".nan"), r"mean is .*nan.* give 3 finite"),
        (MINIMAL_YAML.replace("150.0", "150,4"), "point for decimals"),
        (MINIMAL_YAML.replace("150.0, 145.0, 60.0", "0.6, 0.5, 0.2"), "scale of 0 to 255"),
        (MINIMAL_YAML.replace("[148.0", "[100.0"), "covariance is not symmetric: row 1, column 2"),
        (MINIMAL_YAML.replace("394.0", "-394.0"), "covariance is indefinite"),
        (MINIMAL_YAML.replace("mean", "mu"), "unknown key 'mu'.*mean"),
        (MINIMAL_YAML + "format: 3\nnew: 1", "format is 3.*upgrade"),
        (MINIMAL_YAML + "space: hue", "'space' is given twice"),
        (MINIMAL_YAML + "thresholds: {min_radius: 0}", "thresholds: min_radius is 0; give pixels"),
        (MINIMAL_YAML + "thresholds: {score_offset: 99}", "thresholds: score_offset is 99; give"),
        (
            MINIMAL_YAML + "thresholds: {body_log_ratio: 99}",
            "thresholds: body_log_ratio is 99; give",
        ),
        (MINIMAL_YAML + "thresholds: {probability: 99}", "thresholds: probability is 99"),
        (MINIMAL_YAML + "light: {white_balance: 10}", "light: white_balance is 10"),
        (MINIMAL_YAML.replace("rgb", "lab"), "space is 'lab'; use one of"),
        ("My ball\n" + MINIMAL_YAML, "line 2"),
        (MINIMAL_YAML + MINIMAL_YAML.split("ball:\n")[1] * 16, "17 Gaussians; use at most 16"),
        (MINIMAL_YAML + "source: &a [1]\nname: *a", "aliases"),
        (MINIMAL_YAML.encode("utf-16"), "UTF-8"),
        ("", "nothing"),
        (MINIMAL_YAML + r'name: "\U00110000"', "not valid UTF-8 YAML"),
        (MINIMAL_YAML + r'name: "\ud800"', "give one line"),
        ("#" * 300_000, "exceeds the limit"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_invalid_model_raises_with_file_field_and_hint(tmp_path, text, error_pattern):
    with pytest.raises(ModelError, match=f"ball.yaml.*{error_pattern}"):
        load_from_text(tmp_path, text)


def test_corrupt_model_loads_or_raises_model_error(tmp_path):
    rng = random.Random(0)
    text = FORMAT_1_PATH.read_text()
    tokens = [*"[]{}:,-\n #&*!|'\"\0\t", "1e400", "-1", "0", "nan", "1e11", "[]", "? ", "ball:"]
    loaded_count = 0
    for _ in range(600):
        start = rng.randrange(len(text))
        token = rng.choice(tokens)
        end = start + rng.randrange(6)
        with contextlib.suppress(ModelError):
            model = load_from_text(tmp_path, text[:start] + token + text[end:])
            margins = model.compute_margin([[200, 30, 30], [0, 0, 0]])
            assert not np.isnan(margins).any()
            loaded_count += 1
    assert 20 < loaded_count < 580


def test_detector_raises_for_duplicate_model_names():
    with pytest.raises(ModelError, match="different `name`"):
        Detector([scenes.get_model("red")] * 2)


def restore_model(path):
    ModelRepository().revert(ModelRequest("restore", output=path))


def test_restore_reverts_in_reverse_order_and_keeps_every_version(tmp_path):
    path = tmp_path / "m.yaml"
    for color in ("red", "blue", "yellow"):
        save_model(scenes.get_model(color), path)
    for color in ("blue", "red"):
        restore_model(path)
        assert load_model(path).name == color
    with pytest.raises(CalibrationError, match="no earlier backup"):
        restore_model(path)
    assert [load_model(file).name for file in list_backup_paths(path)] == ["yellow", "blue"]
    save_model(scenes.get_model("orange"), path)
    restore_model(path)
    assert load_model(path).name == "red"  # previously undone versions are skipped


def test_save_model_keeps_previous_file_when_disk_is_full(tmp_path, monkeypatch):
    path = tmp_path / "m.yaml"
    save_model(scenes.get_model("red"), path)

    def raise_no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_no_space)
    with pytest.raises(InputError, match="No space left"):
        save_model(scenes.get_model("blue"), path)
    assert load_model(path).name == "red"
    assert list(tmp_path.iterdir()) == [path]


def test_model_truncated_at_any_byte_raises(tmp_path):
    path = tmp_path / "model.yaml"
    save_model(replace(scenes.get_model("red"), background=None), path)
    text = path.read_text().rstrip()
    for length in range(len(text)):
        with pytest.raises(ModelError):
            load_from_text(tmp_path, text[:length])


@pytest.mark.parametrize("value", ["null", "~", "", "[]", "None"])
def test_null_background_loads_as_none(tmp_path, value):
    assert load_from_text(tmp_path, f"{MINIMAL_YAML}background: {value}\n").background is None
