import contextlib
import random

import pytest

from ball_detector.datasets.csv_labels import open_table
from ball_detector.datasets.loader import load_dataset
from ball_detector.errors import InputError
from ball_detector.geometry import Circle
from ball_detector.io.csv_reader import MAX_CSV_BYTES, PIXEL_COLUMNS, read_pixels

LABELS_CSV = """file,split,x,y,radius,visible
é a,calibrate,10.5,20.0,0.5e1,partial
b,calibrate,,,,
c,test,1,2,3,full
"""
PIXELS_CSV = "r,g,b\n200.5,90.0,1e-3\n10,20,30\n"


def change_letter_case(text):
    header, body = text.split("\n", 1)
    return header.upper() + "\n" + body.replace("calibrate", "Calibrate")


def quote_cells(text):
    return "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines())


FORMAT_VARIANTS = {
    "unmodified": lambda text: text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "integers": lambda text: text.replace(".0,", ","),
    "upper-case header": change_letter_case,
    "spaces": lambda text: text.replace(",", " , "),
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n"),
    "title": lambda text: "Lab 3, group B\n\n" + text,
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "quotes": quote_cells,
}


def parse_csv(directory, text):
    """Return the rows of a pixel table, or the circles of a label table by image path."""
    path = directory / "table.csv"
    path.write_bytes(text.encode())
    table = open_table(path, PIXEL_COLUMNS)
    if table.layout == PIXEL_COLUMNS:
        return read_pixels(table).tolist()
    return {
        image.path: [label.circle for label in image.create_labels((640, 480))]
        for image in load_dataset(table.path, "calibrate").images.values()
    }


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_csv_format_variants_parse_to_same_values(tmp_path, variant):
    reformat_text = FORMAT_VARIANTS[variant]
    pixels = parse_csv(tmp_path, reformat_text(PIXELS_CSV))
    assert pixels == [[200.5, 90, 0.001], [10, 20, 30]]
    labels = parse_csv(tmp_path, reformat_text(LABELS_CSV))
    assert labels == {tmp_path / "é a": [Circle(10.5, 20, 5, True)], tmp_path / "b": []}


def test_labels_without_split_column_expand_home_and_backslash_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    labels = parse_csv(tmp_path, "file,x,y,radius\n~/a.png,1,2,3\nframes\\b.png,1,2,3\n")
    assert list(map(str, labels)) == ["/home/me/a.png", str(tmp_path / "frames/b.png")]


@pytest.mark.parametrize(
    ("text", "error_pattern"),
    [
        ("r,g,b\n0.5,0.25,1\n", "multiply them by 255"),
        ("r,g,b\n1,2,300\n", "line 2 .* 0 to 255"),
        ("r,g,b\n200,5,90,1,30,2\n", "line 2 has 6 values for 3 columns"),
        ("r,g,b\n\n1,2\n", "line 3: b is ''"),
        ("r,g,b\n", "no pixels"),
        ("h,s,v\n1,2,3\n", "starts with 'h,s,v'.*r,g,b"),
        (LABELS_CSV.replace("test", "train"), "line 4: split is 'train'; write calibrate or test"),
        (LABELS_CSV.replace("0.5e1", "0.05"), "in pixels"),
        (LABELS_CSV.replace("10.5", "nan"), "x is 'nan'"),
    ],
)
def test_invalid_csv_raises_with_cause(tmp_path, text, error_pattern):
    with pytest.raises(InputError, match=error_pattern):
        parse_csv(tmp_path, text)


@pytest.mark.parametrize("text", [PIXELS_CSV, LABELS_CSV], ids=["pixels", "labels"])
def test_csv_above_size_limit_raises(tmp_path, text):
    path = tmp_path / "table.csv"
    with path.open("w") as file:
        file.write(text + "\n" * 30)
        file.truncate(MAX_CSV_BYTES + 1)
    with pytest.raises(InputError, match="exceeds the limit"):
        list(open_table(path, PIXEL_COLUMNS).read_rows())


def test_corrupt_csv_parses_or_raises_input_error(tmp_path):
    rng = random.Random(0)
    tokens = [*',;"\n\r\0\t ~', "inf", "1e999", "-"]
    parsed_count = 0
    for _ in range(1000):
        text = rng.choice([LABELS_CSV, PIXELS_CSV])
        start = rng.randrange(len(text))
        token = rng.choice(tokens)
        end = start + rng.randrange(4)
        with contextlib.suppress(InputError):
            if parse_csv(tmp_path, text[:start] + token + text[end:]):
                parsed_count += 1
    assert 50 < parsed_count < 950
