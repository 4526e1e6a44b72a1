"""Map a data set's classes to colours. Where the match is not plain, ask for `--class`."""

from __future__ import annotations

import re
import shlex
import unicodedata
from collections.abc import Sequence

from ball_detector.datasets.annotations import Dataset
from ball_detector.errors import InputError

ANY_COLOR = ""
_COLOR_WORDS = frozenset(
    ("red", "orange", "yellow", "green", "cyan", "blue", "purple", "pink", "white", "black")
)
_BALL_WORD = re.compile(
    "(base|basket|beach|dodge|floor|foot|golf|hand|net|pickle|pingpong|soccer|soft|tennis|volley|"
    f"wiffle|{'|'.join(_COLOR_WORDS)})?balls?"
)
_NUMBERED_CLASS = re.compile(r"\d+|#[0-9a-f]{6}")  # a YOLO index, or a mask's value
_MAX_LISTED_NAMES = 20


def parse_class_option(text: str, classes: Sequence[str]) -> tuple[str, str | None]:
    """Return the class and the colour, if any, of a `--class CLASS[=COLOUR]`."""
    name, _, color = (text, "", "") if text in classes or "=" not in text else text.rpartition("=")
    known = {class_name.casefold(): class_name for class_name in classes} | {
        class_name: class_name for class_name in classes
    }
    class_name = known.get(name.strip(), known.get(name.strip().casefold()))
    if class_name is None:
        raise InputError(f"--class is {text!r}, but the labels have only {format_names(classes)}")
    return class_name, color.strip() or None


def map_classes_to_colors(
    dataset: Dataset, colors: Sequence[str], options: Sequence[str] = (), *, is_fit: bool = False
) -> dict[str, str]:
    """Return the colour, or ANY_COLOR, of each class that is a ball.

    With `--class` `options`, only those classes are balls. A fit makes one colour, so it may
    omit the classes of other colours.
    """
    used = [name for name in dataset.classes if name]
    selected = dict(parse_class_option(text, [*used, *dataset.unused_classes]) for text in options)
    for name, color in selected.items():
        if color and color not in colors:
            raise InputError(
                f"--class {name}={color} names no loaded model; use {format_names(colors)}"
            )
    balls = [name for name in used if dataset.classes_are_colors or _is_ball(name, colors)]
    if balls != used and all(_is_unknown_color(name, colors) for name in balls):
        balls = []  # `orange` beside `pelota` may be a fruit
    candidates = list(selected) or balls or used
    mapping = {}
    for name in candidates:
        if selected and len(colors) == 1:
            mapping[name] = colors[0]
        elif (
            selected
            or balls
            or not any(_is_ball(class_name, colors) for class_name in dataset.unused_classes)
        ):
            color = selected.get(name) or _find_color(
                name, colors, candidates, is_ball=name in balls
            )
            if color is not None:
                mapping[name] = color
    for name in candidates:
        is_other_color = dataset.classes_are_colors or _get_words(name) & _COLOR_WORDS
        if name in used and name not in mapping and not (is_fit and mapping and is_other_color):
            raise InputError(_format_unmatched(name, used, colors, mapping))
        if name in mapping and name in dataset.class_errors:
            raise InputError(dataset.class_errors[name])
    return mapping | ({"": ANY_COLOR} if "" in dataset.classes else {})


def _is_unknown_color(name: str, colors: Sequence[str]) -> bool:
    """Return whether a class is a bare colour word with no model."""
    is_color_word = set(_split_words(name)) <= _COLOR_WORDS
    return is_color_word and _get_words(name) not in map(_get_words, colors)


def _format_unmatched(
    name: str, classes: Sequence[str], colors: Sequence[str], mapping: dict[str, str]
) -> str:
    message = (
        f"label class {name!r} matches no model by name (classes: {format_names(classes)}; "
        f"models: {format_names(colors)})"
    )
    if unmatched := [color for color in colors if color not in mapping.values()]:
        example = shlex.quote(f"{name}={unmatched[0]}")
        return f"{message}; give --class for each class that is a ball, such as --class {example}"
    others = " ".join(f"--class {shlex.quote(other)}" for other in mapping)
    return f"{message}; add its --model, or omit it with {others}"


def _find_color(
    name: str, colors: Sequence[str], candidates: Sequence[str], *, is_ball: bool
) -> str | None:
    if name in colors:
        return name
    words = _get_words(name)
    if equal := [color for color in colors if _get_words(color) == words]:
        return equal[0] if len(equal) == 1 else None
    # `red cargo` is red if every other class is some colour of cargo, and not `robot`.
    nouns = {
        _get_words(class_name).difference(_COLOR_WORDS, *map(_get_words, colors))
        for class_name in candidates
    }
    contained = [color for color in colors if _get_words(color) and _get_words(color) <= words]
    if len(contained) == 1:
        return contained[0] if len(nouns) == 1 else None
    if len(candidates) > 1 or not (is_ball or _NUMBERED_CLASS.fullmatch(name)):
        return None
    if not words:  # a plain `ball`
        return ANY_COLOR
    class_hues, model_hues = words & _COLOR_WORDS, _get_words(colors[0]) & _COLOR_WORDS
    is_conflict = class_hues and model_hues and class_hues != model_hues
    return colors[0] if len(colors) == 1 and not is_conflict else None


def _split_words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z0-9])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W_]+", spaced.casefold())


def _get_words(name: str) -> frozenset[str]:
    """Return a name's words, without `ball`."""
    words = (m[1] if (m := _BALL_WORD.fullmatch(word)) else word for word in _split_words(name))
    return frozenset(filter(None, words))


def _is_ball(name: str, colors: Sequence[str]) -> bool:
    """`Tennis ball`, `ball_red` and `blue` are balls, but not `meatballs` or `ball holder`."""
    if name in colors or any(
        _get_words(name) == _get_words(color) for color in (*colors, *_COLOR_WORDS)
    ):
        return True
    color_words = _COLOR_WORDS.union(*map(_get_words, colors))
    nouns = [word for word in _split_words(name) if word not in color_words and not word.isdigit()]
    return bool(nouns and _BALL_WORD.fullmatch(nouns[-1]))


def format_names(names: Sequence[str]) -> str:
    """Return a bounded list of names for a message."""
    text = ", ".join(repr(name[:64]) for name in names[:_MAX_LISTED_NAMES] if name)
    if len(names) > _MAX_LISTED_NAMES:
        text += f" and {len(names) - _MAX_LISTED_NAMES} more"
    return text or "no classes"
