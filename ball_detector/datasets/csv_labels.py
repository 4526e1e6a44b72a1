"""Read labels from CSV: circles, the output of `detect`, and boxes."""

from __future__ import annotations

import re
import sqlite3
import unicodedata
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path

from ball_detector.datasets.annotations import (
    Dataset,
    ImageAnnotations,
    Label,
    Shape,
    find_image_path,
    validate_label_count,
)
from ball_detector.errors import InputError
from ball_detector.geometry import Circle
from ball_detector.io.csv_reader import MAX_CSV_BYTES, MAX_RUN_BYTES, Row, Table, unescape_cell
from ball_detector.io.files import encode_file_name, expand_path, read_lines
from ball_detector.io.sources import list_images

CIRCLE_COLUMNS = ("file", "x", "y", "radius")
DETECT_COLUMNS = ("frame", "x", "y", "radius")  # what `detect` writes
BOX_COLUMNS = ("filename", "xmin", "ymin", "xmax", "ymax")
_HEADERLESS_BOX = re.compile(r"[^,]+\.[A-Za-z]{3,4}(,[-\d.]*){4},[^,]*")  # for RetinaNet


def open_table(path: Path, *other_layouts: tuple[str, ...]) -> Table:
    """Return a table of labels, or one that has another of the given layouts."""
    if _HEADERLESS_BOX.fullmatch(next(read_lines(path, MAX_RUN_BYTES), "")):
        return Table(path, BOX_COLUMNS, [*BOX_COLUMNS, "class"], ",", 0)
    return Table.read(path, CIRCLE_COLUMNS, DETECT_COLUMNS, BOX_COLUMNS, *other_layouts)


def read_table(table: Table, split: str, directory: Path | None) -> Dataset:
    """Return a table's labels, from the rows of one split if it has splits."""
    if table.layout == BOX_COLUMNS:
        return _read_boxes(table, directory or table.path.parent)
    images = _CircleDatabase(table, split, directory)
    if not images:
        rows = f"rows whose split is {split}" if "split" in table.columns else "rows"
        raise InputError(f"{table.path} has no {rows}; add some")
    return Dataset(
        table.path,
        images,
        images.classes,
        classes_are_colors=True,
        is_detect_output=table.layout == DETECT_COLUMNS,
    )


def _parse_frame_name(row: Row, column: str) -> str:
    if not (name := unescape_cell(row.cells.get(column, ""))):
        raise InputError(f"{row.location}: {column} is empty; name the image on every line")
    # A spreadsheet may have given a frame's number decimals.
    number = re.fullmatch(r"0*(\d{1,12})([.,]0+)?", name)
    return number[1] if number else name.replace("\\", "/")


def _read_boxes(table: Table, directory: Path) -> Dataset:
    frames: dict[str, list[Shape]] = {}
    for row in table.read_rows():
        shapes = frames.setdefault(_parse_frame_name(row, BOX_COLUMNS[0]), [])
        if any(row.cells.get(column) for column in BOX_COLUMNS[1:]):
            box = [row.parse_number(column) for column in BOX_COLUMNS[1:]]
            if 0 < max(box) <= 1 and any(side % 1 for side in box):
                raise InputError(f"{row.location}: the box is {box}; give it in pixels")
            has_size = row.cells.get("width") and row.cells.get("height")
            image_size = (
                (row.parse_number("width"), row.parse_number("height")) if has_size else None
            )
            class_name = row.cells.get("class") or row.cells.get("label", "")
            shapes.append(Shape.parse(class_name, [box], image_size, row.location))
    if not frames:
        raise InputError(f"{table.path} has no rows; add some")
    images = {
        name: ImageAnnotations.from_shapes(find_image_path(name, [directory]), frame_rows)
        for name, frame_rows in frames.items()
    }
    return Dataset.create(table.path, images, image_count=len(list_images(directory)))


class _CircleDatabase(Mapping[str, ImageAnnotations]):
    """The rows in a temporary database, so that memory does not grow with a run's length."""

    def __init__(self, table: Table, split: str, directory: Path | None) -> None:
        self._table, self._directory = table, directory
        self._rows = sqlite3.connect("")  # on disk, and deleted when it is closed
        weakref.finalize(self, self._rows.close)
        self._rows.execute("CREATE TABLE row (frame, class_name, x, y, radius, partial)")
        limit = MAX_RUN_BYTES if table.layout == DETECT_COLUMNS else MAX_CSV_BYTES
        selected_rows = (
            row
            for row in table.read_rows(limit)
            if "split" not in table.columns
            or row.parse_choice("split", ("calibrate", "test")) == split
        )
        try:
            self._rows.executemany(
                "INSERT INTO row VALUES (?,?,?,?,?,?)", map(self._parse_row, selected_rows)
            )
            self._rows.execute("CREATE INDEX by_frame ON row (frame)")
        except sqlite3.OperationalError as error:
            raise InputError(
                f"cannot sort {table.path} in the temporary directory ({error}); free some space, "
                "or set TMPDIR to another"
            ) from error
        (self._count,) = self._rows.execute("SELECT COUNT(DISTINCT frame) FROM row").fetchone()
        class_names = self._rows.execute(
            "SELECT DISTINCT class_name FROM row WHERE radius ORDER BY class_name"
        )
        self.classes = [class_name for (class_name,) in class_names]

    def _parse_row(self, row: Row) -> tuple:
        frame = _parse_frame_name(row, self._table.layout[0])
        if not any(row.cells.get(column) for column in CIRCLE_COLUMNS[1:]):
            return frame, "", 0, 0, 0, False
        x, y, radius = (row.parse_number(column) for column in CIRCLE_COLUMNS[1:])
        if not 1 <= radius <= 1e4 or max(abs(x), abs(y)) > 1e5:
            raise InputError(
                f"{row.location}: the circle is {x:g}, {y:g}, {radius:g}; give it in pixels"
            )
        is_partial = row.parse_choice("visible", ("", "full", "partial")) == "partial"
        name = unicodedata.normalize("NFC", unescape_cell(row.cells.get("name", "")))
        return frame, name, x, y, radius, is_partial

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        frames = self._rows.execute("SELECT frame FROM row GROUP BY frame ORDER BY MIN(rowid)")
        return (frame for (frame,) in frames)

    def __getitem__(self, frame: str) -> ImageAnnotations:
        query = "SELECT class_name, x, y, radius, partial FROM row WHERE frame = ? ORDER BY rowid"
        if not (rows := self._rows.execute(query, [frame]).fetchall()):
            raise KeyError(frame)
        validate_label_count(len(rows), frame)
        labels = [
            Label(class_name, Circle(x, y, radius, bool(partial)))
            for class_name, x, y, radius, partial in dict.fromkeys(rows)
            if radius
        ]
        file = self._table.path.parent / expand_path(encode_file_name(frame))
        file = find_image_path(frame, [self._directory]) if self._directory else file
        return ImageAnnotations(file, {label.class_name for label in labels}, lambda _: labels)
