"""One small dataset, written in each supported label format."""

import base64
import contextlib
import json
import random
from functools import partial

import cv2
import numpy as np
import pytest

from ball_detector.datasets.annotations import MAX_LABELS_PER_FRAME, Label
from ball_detector.datasets.class_mapping import map_classes_to_colors
from ball_detector.datasets.loader import LabeledFrameReader, is_dataset, load_dataset
from ball_detector.errors import BallDetectorError, InputError
from ball_detector.geometry import Circle

WIDTH, HEIGHT = 160, 120
GROUND_TRUTH = {
    "a.png": [("red ball", Circle(40, 50, 12)), ("blue ball", Circle(110.5, 70, 20))],
    "b.png": [],
}


def write_images(directory):
    directory.mkdir(parents=True, exist_ok=True)
    for name in GROUND_TRUTH:
        cv2.imwrite(str(directory / name), np.full((HEIGHT, WIDTH, 3), (10, 90, 30), np.uint8))
    return directory


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return path


def to_box(circle):
    return np.add([circle.x, circle.y] * 2, 0.5) + circle.radius * np.array([-1, -1, 1, 1])


def to_polygon(circle):
    points = complex(circle.x + 0.5, circle.y + 0.5) + circle.radius * np.exp(0.1j * np.arange(63))
    return np.column_stack([points.real, points.imag]).ravel()


def rasterize_circle(circle):
    rows, columns = np.indices((HEIGHT, WIDTH))
    return np.hypot(columns - circle.x, rows - circle.y) <= circle.radius


def format_rows(format_row, empty_row):
    rows = [format_row(name, *label) for name, labels in GROUND_TRUTH.items() for label in labels]
    return "\n".join([*rows, empty_row])


def write_circle_csv(directory):
    rows = format_rows(
        lambda file, class_name, c: f"{file},{c.x},{c.y},{c.radius},{class_name}", "b.png,,,,"
    )
    return write_file(write_images(directory) / "labels.csv", f"file,x,y,radius,name\n{rows}")


def write_roboflow_csv(directory, scale=1):
    size = f"{WIDTH * scale},{HEIGHT * scale}"
    rows = format_rows(
        lambda file, class_name, c: (
            f"{file},{size},{class_name},{','.join(map(str, to_box(c) * scale))}"
        ),
        "b.png",
    )
    header = "filename,width,height,class,xmin,ymin,xmax,ymax"
    return write_file(write_images(directory) / "_annotations.csv", f"{header}\n\n{rows}")


def write_retinanet_csv(directory):
    rows = format_rows(
        lambda file, class_name, c: f"{file},{','.join(map(str, to_box(c)))},{class_name}",
        "b.png,,,,,",
    )
    return write_file(write_images(directory) / "_annotations.csv", rows + "\n")


def create_coco_document(segmentation=lambda circle: []):
    return {
        "categories": [
            {"id": i, "name": n} for i, n in enumerate(["all", "red ball", "blue ball"])
        ],
        "images": [
            {"id": i, "file_name": name, "width": WIDTH, "height": HEIGHT}
            for i, name in enumerate(GROUND_TRUTH)
        ],
        "annotations": [
            {
                "image_id": 0,
                "category_id": class_id,
                "bbox": [*to_box(circle)[:2], 2 * circle.radius, 2 * circle.radius],
                "segmentation": segmentation(circle),
            }
            for class_id, (_, circle) in enumerate(GROUND_TRUTH["a.png"], 1)
        ],
    }


def write_coco(directory, *segmentation):
    return write_file(
        write_images(directory) / "_annotations.coco.json", create_coco_document(*segmentation)
    )


def write_cvat_coco(directory):
    write_images(directory / "images/default")
    return write_file(directory / "annotations/instances_default.json", create_coco_document())


def format_yolo_labels(as_polygons=False):
    def normalize_shape(c):
        values = (
            to_polygon(c) if as_polygons else [c.x + 0.5, c.y + 0.5, 2 * c.radius, 2 * c.radius]
        )
        return (np.reshape(values, (-1, 2)) / (WIDTH, HEIGHT)).ravel()

    labels = enumerate(GROUND_TRUTH["a.png"])
    return "\n".join(
        " ".join(map(str, [class_id, *normalize_shape(c)])) for class_id, (_, c) in labels
    )


def write_yolo(
    directory, images="valid/images", splits_yaml="val: ../valid/images", as_polygons=False
):
    write_images(directory / images)
    write_file(
        directory / images.replace("images", "labels") / "a.txt", format_yolo_labels(as_polygons)
    )
    write_file(directory / images.replace("images", "labels") / "b.txt", "")
    return write_file(
        directory / "data.yaml", f"{splits_yaml}\nnc: 2\nnames: ['red ball', 'blue ball']"
    )


def write_yolo_list(directory):
    write_file(directory / "val.txt", "./images/val/a.png\n/content/set/images/val/b.png\n")
    return write_yolo(directory, "images/val", "val: val.txt")


def write_label_studio_yolo(directory):
    write_yolo(directory, "images").unlink()
    return write_file(directory / "classes.txt", "red ball\nblue ball\n")


def encode_rle(circle, *, is_compressed=False):
    column_major = rasterize_circle(circle).T.ravel()
    counts = np.diff(
        np.r_[0, np.flatnonzero(np.diff(column_major)) + 1, column_major.size]
    ).tolist()
    if is_compressed:
        deltas = [count - (counts[i - 2] if i > 2 else 0) for i, count in enumerate(counts)]
        counts = "".join(map(encode_varint, deltas))
    return {"counts": counts, "size": [HEIGHT, WIDTH]}


def encode_varint(value):
    if -16 <= value < 16:
        return chr(48 + value % 32)
    return chr(48 + 32 + value % 32) + encode_varint(value // 32)


def write_voc(directory, image_directory=".", annotation_directory="."):
    write_images(directory / image_directory)
    for name, labels in GROUND_TRUTH.items():
        objects = "".join(
            f"<object><name>{class_name}</name><difficult>0</difficult><bndbox>"
            + "".join(
                f"<{k}>{v}</{k}>" for k, v in zip(("xmin", "ymin", "xmax", "ymax"), to_box(c))
            )
            + "</bndbox></object>"
            for class_name, c in labels
        )
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        text = f"<annotation><filename>old_{name}</filename>{size}{objects}</annotation>"
        write_file((directory / annotation_directory / name).with_suffix(".xml"), text)
    return directory


def create_labelme_shape(shape_type, circle):
    left, top, right, bottom = to_box(circle).tolist()
    center = [circle.x + 0.5, circle.y + 0.5]
    if shape_type == "mask":
        x, y, width, height = cv2.boundingRect(mask := rasterize_circle(circle).view(np.uint8))
        png = cv2.imencode(".png", mask[y : y + height, x : x + width])[1]
        points = [[x, y], [x + width - 1, y + height - 1]]
        return {"points": points, "mask": base64.b64encode(png.tobytes()).decode()}
    points = {
        "circle": [center, [right, center[1]]],
        "rectangle": [[right, top], [left, bottom]],
        "polygon": to_polygon(circle).reshape(-1, 2).tolist(),
        "point": [center],
    }
    return {"points": points[shape_type]}


def write_labelme(directory, shape_type):
    for name, labels in GROUND_TRUTH.items():
        shapes = [
            {"label": class_name, "shape_type": shape_type, **create_labelme_shape(shape_type, c)}
            for class_name, c in labels
        ]
        document = {"shapes": shapes, "imagePath": name, "imageWidth": WIDTH, "imageHeight": HEIGHT}
        write_file((write_images(directory) / name).with_suffix(".json"), document)
    return directory


def write_masks(directory):
    for name, labels in GROUND_TRUTH.items():
        mask = sum(
            class_id * rasterize_circle(circle) for class_id, (_, circle) in enumerate(labels, 1)
        )
        file = write_images(directory) / name.replace(".", "_mask.")
        cv2.imwrite(str(file), np.zeros((HEIGHT, WIDTH), np.uint8) + np.uint8(mask))
    write_file(
        directory / "_classes.csv", "Pixel Value, Class\n0, background\n1, red ball\n2, blue ball"
    )
    return directory


FORMATS = {
    "circle CSV": write_circle_csv,
    "Roboflow CSV": write_roboflow_csv,
    "labelled before the images were downscaled": lambda directory: write_roboflow_csv(
        directory, 4
    ),
    "RetinaNet CSV": write_retinanet_csv,
    "COCO boxes": write_coco,
    "COCO polygons": lambda directory: write_coco(directory, lambda c: [to_polygon(c).tolist()]),
    "COCO with an invalid RLE": lambda directory: write_coco(
        directory, lambda c: {"counts": "0a", "size": [1, 1]}
    ),
    "COCO from CVAT": write_cvat_coco,
    "COCO directory": lambda directory: write_coco(directory).parent,
    "YOLO from Roboflow": write_yolo,
    "YOLO polygons": lambda directory: write_yolo(directory, as_polygons=True),
    "YOLO from Colab": lambda directory: write_yolo(
        directory, "images/val", "path: /content/set\nval: images/val"
    ),
    "YOLO from Windows": lambda directory: write_yolo(
        directory, splits_yaml=r"val: C:\Users\me\set\valid\images"
    ),
    "YOLO with no test set": lambda directory: write_yolo(
        directory, "train/images", "train: train/images"
    ),
    "YOLO list": write_yolo_list,
    "YOLO from Label Studio": write_label_studio_yolo,
    "masks": write_masks,
    "COCO RLE": lambda directory: write_coco(directory, encode_rle),
    "COCO compressed RLE": lambda directory: write_coco(
        directory, partial(encode_rle, is_compressed=True)
    ),
    "VOC from labelImg": write_voc,
    "VOC standard layout": lambda directory: write_voc(directory, "JPEGImages", "Annotations"),
    **{
        f"labelme {shape_type}": partial(write_labelme, shape_type=shape_type)
        for shape_type in ("circle", "rectangle", "polygon", "mask")
    },
}


def read_labels(path, split="test", source=None):
    reader = LabeledFrameReader(load_dataset(path, split, source), source)
    labels_by_frame = {frame.name: frame.labels for frame in reader.read()}
    reader.validate()
    return labels_by_frame


def flatten_circles(labels):
    return [value for label in labels for value in (*label.circle.center, label.circle.radius)]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_circles_and_pixels(tmp_path, name):
    path = FORMATS[name](tmp_path / "set")
    labels_by_frame = read_labels(path)
    assert is_dataset(path)
    assert list(labels_by_frame) == list(GROUND_TRUTH)
    assert labels_by_frame["b.png"] == []
    assert load_dataset(path, "test").classes == ["blue ball", "red ball"]
    for label, (class_name, truth) in zip(
        labels_by_frame["a.png"], GROUND_TRUTH["a.png"], strict=True
    ):
        assert (label.class_name, label.circle.partial) == (class_name, False)
        assert flatten_circles([label]) == pytest.approx([truth.x, truth.y, truth.radius], abs=0.2)
        label.draw(pixels := np.zeros((HEIGHT, WIDTH), bool), 1)
        assert (pixels ^ rasterize_circle(truth)).sum() < 0.04 * rasterize_circle(truth).sum()


@pytest.mark.parametrize("name", FORMATS)
def test_error_names_a_missing_or_damaged_image(tmp_path, name):
    path = FORMATS[name](tmp_path)
    image_path = next(tmp_path.glob("**/b.png"))
    for damage_image in (lambda: image_path.write_text("not an image"), image_path.unlink):
        damage_image()
        with pytest.raises(InputError, match=r"1 of the 2 frames .*[/_]b\."):
            read_labels(path)


@pytest.mark.parametrize("write", [write_circle_csv, write_roboflow_csv, write_coco])
def test_source_locates_images_in_another_directory(tmp_path, write):
    label_path = write(tmp_path / "elsewhere")
    label_path = label_path.rename(tmp_path / label_path.name)
    with pytest.raises(InputError, match=r"2 of the 2 frames .* --source"):
        read_labels(label_path)
    assert list(read_labels(label_path, source=tmp_path / "elsewhere")) == list(GROUND_TRUTH)


def test_yolo_selects_splits_and_warns_of_missing_files(tmp_path, caplog):
    path = write_yolo(
        tmp_path, splits_yaml="train: ../train/images\nval: ../valid/images\ntest: ../test/images"
    )
    (write_images(tmp_path / "train/images") / "b.png").rename(tmp_path / "train/images/c.png")
    write_file(tmp_path / "train/labels/a.txt", "1 0.5 0.5 0.1 0.1 0.93\n\n1 0.5 0.5 0.1 0.1 0.93")
    assert {n: len(labels) for n, labels in read_labels(path, "calibrate").items()} == {
        "a.png": 1,
        "c.png": 0,
    }
    assert "1 images have no label file" in caplog.text
    assert list(read_labels(path)) == list(GROUND_TRUTH)
    assert "lists ../test/images, which does not exist" in caplog.text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 40 50 24 24", "a.txt, line 1: .* from 0 to 1"),
        ("7 0.5 0.5 0.1 0.1", "no class 7"),
        ("ball 0.5 0.5 0.1 0.1", "a class's number"),
        ("0 0,5 0,5 0,1 0,1", "a class's number"),
        ("0 0.5 0.5 0.1 nan", "far outside"),
        ("0 .1 .1 .2 .2 .3 .1 .4", "give a box, or a polygon"),
        (
            "".join(f"0 {i / 1e4} .5 .1 .1\n" for i in range(MAX_LABELS_PER_FRAME + 1)),
            "exceeds the limit",
        ),
    ],
    ids=range(7),
)
def test_invalid_yolo_line_raises(tmp_path, line, message):
    path = write_yolo(tmp_path)
    write_file(tmp_path / "valid/labels/a.txt", line)
    with pytest.raises(InputError, match=message):
        read_labels(path)


def test_image_rotated_after_labeling_raises(tmp_path):
    path = write_coco(tmp_path)
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((WIDTH, HEIGHT, 3), np.uint8))
    with pytest.raises(InputError, match=r"a\.png: .*labelled at 160x120.*rotated"):
        read_labels(path)


@pytest.mark.parametrize("x", [-8, 0, 6, 152, 165])
def test_truncated_box_gives_the_full_circle(x):
    left, top, width, height = cv2.boundingRect(rasterize_circle(Circle(x, 60, 20)).view(np.uint8))
    label = Label.from_box("", (left, top, left + width, top + height), (WIDTH, HEIGHT))
    assert flatten_circles([label]) == pytest.approx([x, 60, 20], abs=2)
    assert label.circle.partial
    assert not label.has_known_pixels


TOUCHING_CIRCLES = [Circle(40, 50, 15), Circle(66, 50, 14)]
TOUCHING_MASK = rasterize_circle(TOUCHING_CIRCLES[0]) | rasterize_circle(TOUCHING_CIRCLES[1])
RANDOM_COLORS = np.random.default_rng(0).integers(40, 256, (HEIGHT, WIDTH, 3), np.uint8)


@pytest.mark.parametrize(
    ("name", "mask", "expected"),
    [
        ("a.png", TOUCHING_MASK * 255, TOUCHING_CIRCLES),
        ("a.png", TOUCHING_MASK, TOUCHING_CIRCLES),
        ("a.jpg", TOUCHING_MASK * 255, TOUCHING_CIRCLES),
        ("a.png", np.uint16(TOUCHING_MASK), TOUCHING_CIRCLES),
        ("a.png", TOUCHING_MASK[..., None] * (0, 0, 0, 255), TOUCHING_CIRCLES),
        ("a.png", cv2.blur(TOUCHING_MASK * np.uint8(255), (5, 5)), TOUCHING_CIRCLES),
        ("a.png", TOUCHING_MASK[..., None] * RANDOM_COLORS, TOUCHING_CIRCLES),
        ("a.png", TOUCHING_MASK.repeat(2, 0).repeat(2, 1) * 255, TOUCHING_CIRCLES),
        (
            "a.png",
            (
                rasterize_circle(TOUCHING_CIRCLES[0]) ^ rasterize_circle(Circle(41, 49, 3))
                | rasterize_circle(Circle(9, 9, 0))
            )
            * 255,
            TOUCHING_CIRCLES[:1],
        ),
    ],
    ids=[
        "touching",
        "0 and 1",
        "JPEG",
        "16 bits",
        "alpha",
        "soft",
        "cut out",
        "larger",
        "highlight and noise",
    ],
)
def test_mask_variants_give_the_same_circles(tmp_path, name, mask, expected):
    write_images(tmp_path / "images")
    (tmp_path / "masks").mkdir()
    cv2.imwrite(str(tmp_path / "masks" / name), mask if mask.dtype == np.uint16 else np.uint8(mask))
    expected_values = flatten_circles(Label("", circle) for circle in expected)
    assert flatten_circles(read_labels(tmp_path)["a.png"]) == pytest.approx(
        expected_values, abs=0.7
    )
    assert load_dataset(tmp_path / "masks", "test").unlabeled_count == 1


def test_directory_with_no_mask_or_an_inverted_mask_raises(tmp_path):
    with pytest.raises(InputError, match="holds no labels"):
        read_labels(write_images(tmp_path))
    cv2.imwrite(str(tmp_path / "a_mask.png"), np.uint8(~TOUCHING_MASK * 255))
    with pytest.raises(InputError, match="white on the balls"):
        read_labels(tmp_path)


def test_labelme_points_are_rejected_for_a_ball_class(tmp_path):
    dataset = load_dataset(write_labelme(tmp_path, "point"), "test")
    with pytest.raises(InputError, match=r"a\.json, shape 2 is a point"):
        map_classes_to_colors(dataset, ["red", "blue"])


@pytest.mark.parametrize(
    "name",
    [
        *("Roboflow CSV", "COCO boxes", "COCO compressed RLE", "YOLO from Roboflow"),
        *("VOC from labelImg", "labelme circle", "labelme mask"),
    ],
)
def test_fuzzed_file_loads_or_raises_ball_detector_error(tmp_path, name):
    path = FORMATS[name](tmp_path)
    rng = random.Random(0)
    success_count = 0
    if path.is_dir():
        (path,) = path.glob("a.[jx]*")
    text = path.read_text()
    insertions = [*',:"[]{}\n -0', "null", "1e999", "[]", "9" * 400, "\\u0000"]
    for _ in range(200):
        offset = rng.randrange(len(text))
        path.write_text(text[:offset] + rng.choice(insertions) + text[offset + rng.randrange(4) :])
        with contextlib.suppress(BallDetectorError):
            success_count += bool(read_labels(path))
    assert 5 < success_count < 195
