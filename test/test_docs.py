import csv
import re
from pathlib import Path

import cv2
import numpy as np
import pytest

import ball_detector
from ball_detector import Detector, Gaussian, load_model
from ball_detector.io.writers import write_image
from ball_detector.parameter_spec import get_parameter_specs
from ball_detector.ros.parameters import CONFIG_TYPES
from ball_detector.simulation.render import BouncingScene

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LAB = (ROOT / "docs/lab.md").read_text()


def format_parameter_row(spec):
    default = str(spec.default).lower() if spec.default != "" else '""'
    values = ""
    if spec.limits:
        values = f"{spec.limits[0]:g} to {spec.limits[1]:.10g}"
    elif spec.name == "encoding":
        values = "a raw 8-bit [encoding](#encodings)"
    elif spec.choices:
        values = ", ".join(f"`{choice}`" for choice in spec.choices)
    cells = [f"`{spec.name}`", spec.ros_type, f"`{default}`", spec.unit, values, spec.description]
    return f"| {' | '.join(cells)} |"


def format_parameter_table(node):
    header = ["| Parameter | Type | Default | Unit | Values | Description |", "|---" * 6 + "|"]
    specs = get_parameter_specs(CONFIG_TYPES[node]).values()
    return "\n".join([*header, *map(format_parameter_row, specs)])


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def run_page(page, cli, lab_size=""):
    """Run a page's commands and code in order. Return its variables and each command's output."""
    variables = {}
    outputs = {}
    text = (ROOT / "docs" / page).read_text()
    pattern = r"^    ball_detector (.*?)$|```python\n(.*?)```"
    for command, code in re.findall(pattern, text, re.S | re.M):
        if command:
            args = command.split()
            if args[0] == "lab":
                args += ["--size", lab_size]
            outputs[command] = cli(*args, report="-o rgb.yaml" in command)
        else:
            if page == "lab.md":  # each step must run by itself
                variables = {}
            exec(code, variables)
    return variables, outputs


@pytest.mark.parametrize("node", ["detector_node", "calibration_node", "player_node", "web_node"])
def test_parameter_table_matches_the_declarations(node):
    expected = format_parameter_table(node)
    assert f"\n\n{expected}\n\n" in (ROOT / "docs/nodes.md").read_text(), f"write:\n{expected}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_have_existing_files_and_anchors(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in list_anchors(target), (path, anchor)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_have_rows_as_wide_as_their_header(page):
    for table in re.findall(r"(?:^\|.*\n)+", page.read_text(), re.M):
        header, _, *rows = table.splitlines()
        assert rows, f"this table is empty: {header}"
        for row in rows:
            assert row.count("|") - row.count(r"\|") == header.count("|"), row


def test_api_reference_lists_every_exported_name():
    reference = (ROOT / "docs/python.md").read_text().partition("## Reference")[2]
    assert [name for name in ball_detector.__all__ if f"`{name}" not in reference] == []


@pytest.mark.parametrize(("size", "tolerance"), [("640x480", 0.02), ("150x200", 0.2)])
def test_lab_steps_give_the_documented_figures(cli, tmp_path, monkeypatch, size, tolerance):
    monkeypatch.chdir(tmp_path)
    variables, outputs = run_page("lab.md", cli, size)
    assert cv2.imread("rgb.report.png").shape[1] > 1000
    detect_output = next(output for command, output in outputs.items() if "detect" in command)
    (row,) = csv.DictReader(detect_output.splitlines())
    centroid = variables["centroids"][variables["largest"]]
    assert centroid == pytest.approx([float(row["x"]), float(row["y"])], abs=0.5)
    documented_rows = re.findall(r"^\| (\w+) \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|", LAB, re.M)
    assert len(documented_rows) == 4
    for model, *figures in documented_rows:
        output = outputs[f"evaluate lab/test --model {model.lower()}.yaml"]
        assert "hits: 10\nmisses: 0\nfalse alarms: 0" in output
        measured = list(map(float, re.findall(r"pixel \w+: (\S+)", output)))
        assert measured == pytest.approx(list(map(float, figures)), abs=tolerance), model


def test_lab_worked_example_is_correct():
    pixels = np.array(re.findall(r"^\| \((\d+), (\d+)\) \|", LAB, re.M), float)
    full = Gaussian.fit(pixels[:4])
    diagonal = Gaussian.fit(pixels[:4], diagonal=True)
    assert full.covariance.tolist() == [[100, 50], [50, 50]]
    assert full.compute_squared_distance(pixels[4:]) == pytest.approx([4, 20])
    assert diagonal.compute_squared_distance(pixels[4:]) == pytest.approx([6, 6])


@pytest.mark.parametrize(("width", "height"), [(640, 480), (160, 120), (720, 1280)])
def test_python_examples_run(cli, tmp_path, monkeypatch, width, height):
    monkeypatch.chdir(tmp_path)
    scene = BouncingScene("yellow", width, height)
    write_image(tmp_path / "frame.png", scene.render_frame(0))
    video = cv2.VideoWriter("clip.mp4", cv2.VideoWriter_fourcc(*"mp4v"), 30, (width, height))
    for index in range(10):
        video.write(scene.render_frame(index))
    video.release()
    ball = scene.get_ball(0)
    matrix = [15 * ball.radius, 0, ball.x, 0, 15 * ball.radius, height / 2, 0, 0, 1]
    (tmp_path / "camera.yaml").write_text(f"width: {width}\nheight: {height}\nk: {matrix}")
    variables, _ = run_page("python.md", cli)
    assert variables["position"].xyz[2] == pytest.approx(15 * 0.067 / 2, rel=0.03)
    assert variables["likelihood"].shape == (height, width)
    assert len(variables["frame_result"].ground_positions) == 1
    result = Detector(load_model("lab.yaml")).detect(scene.render_frame(0))
    assert result.balls[0].x == pytest.approx(ball.x, abs=1)
