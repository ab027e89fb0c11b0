"""Reads the states, choices and transitions of a DRN file, a block at a time."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any, TextIO

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.errors import ModelError
from lpmdp.io import drn_scanner
from lpmdp.io.archives import MAX_SIZE
from lpmdp.io.drn_header import Header, too_long
from lpmdp.io.explicit import unused
from lpmdp.io.intervals import uncertain_reward
from lpmdp.io.notes import MAX_LINE
from lpmdp.io.tra_rows import decimal_or_fraction, not_a_number, pays_to_compile
from lpmdp.model.names import quoted

_BLOCK = 1 << 20  # characters read at once
MAX_RATIO = 400  # models pack about 10 to 1; only a file that repeats one short line packs so well
_INTERVAL = re.compile(rb"\[([^][,]*),([^][,]*)\]")
_LABEL = re.compile(r'"([^"]+)"|(\S+)')


class Body:
    """The columns of a file's body. Memory grows with what the file holds, never with what its header claims.

    Attributes
    ----------
    reward_models
        The names of the rewards.
    actions, label_sets
        The number of each different action name, and of each different set of labels.
    """

    def __init__(self, file: TextIO, header: Header, bytes_on_disk: int):
        self._header = header
        self._parts: dict[str, list[Any]] = defaultdict(list)
        self._seen = np.array([header.n_lines, 0, 0, 0, 0])
        self.actions: dict[str, int] = {}
        self.label_sets: dict[tuple[str, ...], int] = {}
        self.reward_models = list(header.reward_models)
        size = 0
        while block := file.read(_BLOCK):
            rest = file.readline(MAX_LINE + 1)
            if len(rest) > MAX_LINE:
                raise too_long(self._seen[0] + block.count("\n") + 1)
            size += len(block) + len(rest)
            if size > min(MAX_SIZE, MAX_RATIO * bytes_on_disk + _BLOCK):
                raise ModelError(
                    f"After line {self._seen[0]}, the text passes the limit of {MAX_SIZE >> 30} GiB, or of {MAX_RATIO} "
                    "times the packed file."
                )
            text = (block + rest).removesuffix("\n") + "\n"
            self._scan(text.encode(errors="surrogateescape"), pays_to_compile(size))
        line, n_states, self.n_choices, self.n_moves, _ = self._seen.tolist()
        for noun, found, declared in (
            ("states", n_states, header.n_states),
            ("choices", self.n_choices, header.n_choices),
        ):
            if declared not in (None, found):
                raise ModelError(
                    f"The file ends at line {line} after {found:,} {noun}, but its header declares {declared:,}. "
                    "It is cut short, or the header is wrong."
                )

    def column(self, name: str) -> Any:
        """Takes one of the columns named in `_scan`, whole."""
        parts = self._parts.pop(name)
        if name == "probability" and any(part.ndim > 1 for part in parts):  # a plain number is an interval too
            parts = [part if part.ndim > 1 else np.column_stack([part, part]) for part in parts]
        return np.concatenate(parts)

    def _scan(self, text: bytes, compiled: bool) -> None:
        rows = len(text) // 4 + 1  # no line with anything to keep is shorter than "0:1\n"
        tables: Any = np.empty((2, len(text) // len("action\n") + 1, 4), np.int64)
        states, choices = tables
        moves, origins = np.empty((rows, 2), np.int32), np.empty((4, rows), np.int64)
        pool = np.empty((4, len(text) + 1), np.uint8)
        before = self._seen[0]
        scan: Any = drn_scanner.scan_drn if compiled else drn_scanner.scan_drn.python
        data = np.frombuffer(text, np.uint8) if compiled else text
        fault, *filled, used, _ = scan(data, self._header.n_states, self._seen, states, choices, moves, pool, origins)
        if fault:
            raise self._fault(fault, text.split(b"\n")[self._seen[0] - before - 1])
        states, choices, moves = (table[:count] for table, count in zip((states, choices, moves), filled))
        texts = [pool[kind, :size].tobytes().split(b"\n")[:-1] for kind, size in enumerate(used)]
        pools: list[Any] = list(zip(texts, origins))
        rewards = self._rewards(*pools[drn_scanner.REWARDS])
        names = [self.actions.setdefault(name, len(self.actions)) for name in _words(*pools[drn_scanner.ACTION])]
        sets = (tuple(a or b for a, b in _LABEL.findall(labels)) for labels in _words(*pools[drn_scanner.LABELS]))
        labels = [self.label_sets.setdefault(members, len(self.label_sets)) for members in sets]
        columns = {
            "state line": states[:, 0].copy(),
            "first choice": states[:, 1].copy(),
            "state rewards": rewards.take(states[:, 2], axis=0),
            "label set": np.array(labels, np.int32)[states[:, 3]],
            "choice line": choices[:, 0].copy(),
            "first move": choices[:, 1].copy(),
            "choice rewards": rewards.take(choices[:, 2], axis=0),
            "action": np.array(names, np.int32)[choices[:, 3]],
            "target": moves[:, 0].copy(),
            "probability": _probabilities(*pools[drn_scanner.PROBABILITY]).take(moves[:, 1], axis=0),
        }
        for name, part in columns.items():
            self._parts[name].append(part)

    def _rewards(self, texts: list[bytes], lines: Ints) -> Floats:
        """A row of numbers for each bracket. A line with no bracket earns nothing."""
        texts = [text if text.rfind(b"[") < 1 else _without_intervals(text, line) for text, line in zip(texts, lines)]
        given = [number for number, text in enumerate(texts) if text and not text[1:-1].isspace() and text != b"[]"]
        models, unnamed = self.reward_models, self._header.unnamed
        if given and not models:  # an editor that trims spaces erases the declaration of a single unnamed one
            models.append("reward")
        elif given and unnamed is not None and not self._parts and texts[given[0]].count(b",") == len(models):
            models.insert(unnamed, unused("reward", models))
        width = max(len(models), 1)
        inner = [texts[number][1:-1] for number in given]
        for number, text in zip(given, inner):
            if text.count(b",") != width - 1:
                raise ModelError(
                    f"Line {lines[number]} has the rewards {_shown(texts[number])}, but the header declares "
                    f"{len(self._header.reward_models)} reward models. Give one number for each."
                )
        rewards = np.zeros((len(texts), width))
        if given:
            rewards[given] = _numbers(b",".join(inner).split(b","), lines[given].repeat(width)).reshape(-1, width)
        return rewards

    def _fault(self, fault: int, line: bytes) -> ModelError:
        expected = {
            drn_scanner.MALFORMED: "Expected 'state N [rewards] labels', 'action name [rewards]' or 'N : probability'.",
            drn_scanner.OUT_OF_ORDER: f"Expected state {self._seen[1]}: states must come in order, once each.",
            drn_scanner.NO_SUCH_STATE: f"The header declares only the states 0 to {self._header.n_states - 1}.",
            drn_scanner.MISPLACED: "An action must follow its state, and a transition its action.",
        }
        return ModelError(f"Line {self._seen[0]} has {_shown(line)}. {expected[fault]}")


def _shown(text: bytes) -> str:
    return quoted(text.strip().decode(errors="replace"))


def _words(texts: list[bytes], lines: Ints) -> list[str]:
    words = []
    for text, line in zip(texts, lines):
        try:
            words.append(text.decode().strip())
        except UnicodeDecodeError:
            raise ModelError(f"Line {line} has {_shown(text)}, which is not UTF-8. Save the file as UTF-8.") from None
    return words


def _without_intervals(text: bytes, line: int) -> bytes:
    """Storm writes each reward of an interval model as an interval, even if it is one number."""
    for low, high in _INTERVAL.findall(text, 1):
        if low.strip() != high.strip() and len(set(_numbers([low, high], np.full(2, line)))) > 1:
            raise uncertain_reward(f"Line {line}")
    return b"[" + _INTERVAL.sub(rb"\1", text[1:])


def _probabilities(texts: list[bytes], lines: Ints) -> Floats:
    """A number for each text, or if any is an interval a row with two ends."""
    if b"[" not in b"".join(texts):
        return _numbers(texts, lines)
    found = (_INTERVAL.fullmatch(text.strip()) for text in texts)
    ends = [end for text, match in zip(texts, found) for end in (match.groups() if match else (text, text))]
    return _numbers(ends, lines[: len(texts)].repeat(2)).reshape(-1, 2)


def _numbers(texts: list[bytes], lines: Ints) -> Floats:
    with suppress(ValueError):
        values = np.fromiter(map(float, texts), float, len(texts))
        if np.isfinite(values).all():
            return values
    values = np.array(list(map(decimal_or_fraction, texts)))
    for bad in np.flatnonzero(np.isnan(values))[:1]:
        raise not_a_number(texts[bad], lines[bad])
    return values
