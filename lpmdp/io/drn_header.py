"""The header of a DRN file, with the comments in which lpmdp keeps what the format has no place for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TextIO

from lpmdp.errors import ModelError
from lpmdp.io.explicit import MAX_REWARD_MODELS
from lpmdp.io.notes import MAX_LINE, add_note
from lpmdp.model.draft import MAX_INDEX
from lpmdp.model.names import quoted

NOTE = "// lpmdp "
_MAX_LINES = 100_000
_KEYS = ("type", "value_type", "parameters", "placeholders", "reward_models", "nr_states", "nr_choices", "model")


@dataclass(frozen=True)
class Header:
    """What a file declares. ``n_lines`` counts the header's own lines.

    Storm writes a space after each reward model's name, so a spare one marks a model that has none. ``unnamed`` is its
    position, if there are named ones too. The space may also be a slip, and only the body can tell.
    """

    n_states: int
    n_choices: int | None
    reward_models: list[str]
    unnamed: int | None
    notes: dict[str, list[Any]]
    n_lines: int


def too_long(line: int) -> ModelError:
    """The error for a line past the limit."""
    return ModelError(f"Line {line} is longer than {MAX_LINE:,} characters. Is this a DRN file?")


def read_header(file: TextIO) -> Header:
    """Reads up to and including ``@model``."""
    fields: dict[str, tuple[int, str]] = {}
    notes: dict[str, list[Any]] = {}
    key, number = None, 1
    for number, raw in _lines(file):
        line = raw.partition("//")[0].strip()
        if raw.startswith(NOTE):
            add_note(notes, raw.removeprefix(NOTE), number)
        elif line.startswith("@"):
            key, value = re.split(r"\s*:\s*|\s+|$", line[1:], maxsplit=1)
            if key not in _KEYS or key in fields:
                raise ModelError(f"Line {number} has {quoted(line)}, a repeated or unknown heading. Remove it.")
            if key == "model":
                return _checked(fields, notes, number)
            fields[key] = number, value
        elif key is not None and line and not fields[key][1].strip():
            fields[key] = number, raw.strip("\n") if key == "reward_models" and "//" not in raw else line
        elif key == "reward_models" and raw.strip("\n").isspace() and not fields[key][1]:
            fields[key] = number, " "
        elif line and key != "placeholders":
            raise ModelError(f"Line {number} has {quoted(line)} where a DRN file has a heading such as '@type: MDP'.")
    raise ModelError(f"The file ends at line {number} with no '@model'. It is empty, cut short, or not a DRN file.")


def _lines(file: TextIO) -> Iterator[tuple[int, str]]:
    for number, raw in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
        if len(raw) > MAX_LINE:
            raise too_long(number)
        if number > _MAX_LINES:
            raise ModelError(f"There is no '@model' up to line {_MAX_LINES:,}. Is this a DRN file?")
        yield number, raw


def _checked(fields: dict[str, tuple[int, str]], notes: dict[str, list[Any]], end: int) -> Header:
    for key in ("type", "nr_states"):
        if key not in fields:
            raise ModelError(f"There is no '@{key}' before '@model' in line {end}. Add it.")
    line, kind = fields["type"]
    if kind.upper() not in ("MDP", "DTMC"):
        raise ModelError(f"Line {line} declares the type {quoted(kind)}. lpmdp reads the DRN types MDP and DTMC.")
    line, kind = fields.get("value_type", (0, "double"))
    if kind.lower().removesuffix("-interval") not in ("double", "rational"):
        raise ModelError(f"Line {line} declares {quoted(kind)} values. Export the model with double or rational ones.")
    for key in ("parameters", "placeholders"):
        line, names = fields.get(key, (0, ""))
        if names:
            raise ModelError(f"Line {line} declares the {key} {quoted(names)}. Export the model with values for them.")
    line, names = fields.get("reward_models", (0, ""))
    models = ["reward"] if names == " " else names.split()
    if len(set(models)) < len(models) or re.search("[\udc80-\udcff]", names):
        raise ModelError(
            f"Line {line} declares the reward models {quoted(names.strip())}. Give each its own name, in UTF-8."
        )
    if len(models) > MAX_REWARD_MODELS:
        raise ModelError(f"Line {line} declares {len(models):,} reward models. The limit is {MAX_REWARD_MODELS}.")
    n_choices = _count(*fields["nr_choices"]) if "nr_choices" in fields else None
    words = names.split(" ")[:-1]
    unnamed = words.index("") if words.count("") == 1 and names.strip() else None
    return Header(_count(*fields["nr_states"]), n_choices, models, unnamed, notes, end)


def _count(line: int, text: str) -> int:
    if not re.fullmatch("[0-9]{1,10}", text) or not 0 < int(text) < MAX_INDEX:
        raise ModelError(f"Line {line} has {quoted(text)} for a count. Give a number from 1 to {MAX_INDEX - 1:,}.")
    return int(text)
