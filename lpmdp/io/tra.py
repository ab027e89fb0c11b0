"""Reads the explicit files of PRISM and Storm: a ``.tra``, and the files beside it that have the same stem."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.errors import ModelError
from lpmdp.io.explicit import Explicit, Rewards, check_counts, unused
from lpmdp.io.tra_rows import Rows, Source
from lpmdp.io.tra_states import read_labels, read_variables, require_states
from lpmdp.model.draft import starts
from lpmdp.model.mdp import MDP
from lpmdp.model.names import quoted
from lpmdp.model.options import Options

MAX_BYTES = (2 << 30) - 1  # of each file
_KIND = re.compile(r"#\s*Transitions \((\w+)\)", re.IGNORECASE)
_STRUCTURE = re.compile(r'#\s*Reward structure:?\s*"([^"\n]+)"', re.IGNORECASE)
_REWARD_FILES = {".srew": "states", ".state.rew": "states", ".trew": "branches", ".trans.rew": "branches"}


def read_tra(path: Path, **options: Unpack[Options]) -> MDP:
    """The MDP or Markov chain in a ``.tra``, with its labels, variables and rewards."""
    with _opened(path) as source:
        listing = _Listing.read(source)
    model = listing.explicit()
    companions = _companions(path)
    for file, _, suffix in companions:
        if suffix in (".lab", ".sta"):
            with _opened(file, named=True) as source:
                if suffix == ".lab":
                    model.labels = read_labels(source, listing.n_states)
                else:
                    model.variables = read_variables(source, listing.n_states)
    model.rewards = _reward_models(listing, [parts for parts in companions if parts[2] in _REWARD_FILES])
    looped = model.with_loops()
    draft = looped.draft()

    def locate(row: int) -> str:
        state = draft.pairs.state[row]
        choice = model.first_choice[state] + row - looped.first_choice[state]
        return f"line {listing.rows.line[model.first_branch[choice]]}"

    draft.locate_row = locate
    return MDP(draft, **options)


@dataclass(frozen=True)
class _Listing:
    """The rows of a ``.tra``, in order of state and choice.

    Attributes
    ----------
    counted
        Whether each file begins with counts, as PRISM's do. Storm's ``.tra`` begins with the type of the model.
    """

    rows: Rows
    first_branch: Ints
    n_states: int
    counted: bool

    @classmethod
    def read(cls, source: Source) -> "_Listing":
        comments, heading = source.heading()
        counts = _counts(heading)
        declared = _KIND.search(comments)
        kind = declared[1] if declared else {2: "DTMC", 3: "MDP", 4: "POMDP"}.get(len(counts), heading)
        if kind.upper() not in ("MDP", "DTMC") or len(counts) not in (0, 3 if kind.upper() == "MDP" else 2):
            raise ModelError(
                f"Line {source.line} gives the type {quoted(kind)}. lpmdp reads MDPs and DTMCs: a .tra begins "
                "with 'mdp' or 'dtmc', or with the numbers of states, choices and transitions."
            )
        has_choices = kind.upper() == "MDP"
        form = "state choice target probability [action]" if has_choices else "state target probability"
        rows = _in_order(source.rows(form, 2 + has_choices, has_number=True))
        if not len(rows.line):
            raise ModelError("The file has no transitions. Give a line for each.")
        first_branch = np.flatnonzero(_changes(rows.integers[:-1]))
        n_states = counts[0] if counts else int(max(rows.integers[0][-1], rows.integers[-1].max())) + 1
        check_counts(n_states, len(rows.line))
        require_states(rows, n_states, 0, -1)
        found = [n_states, *[len(first_branch) - 1] * has_choices, len(rows.line)]
        if counts and counts != found:
            raise ModelError(
                f"The first line gives the counts {' '.join(map(str, counts))}, but the file holds "
                f"{' '.join(map(str, found))}. It is cut short, or the counts are wrong."
            )
        return cls(rows, first_branch, n_states, bool(counts))

    @property
    def has_choices(self) -> bool:
        return len(self.rows.integers) == 3

    def explicit(self) -> Explicit:
        rows, firsts = self.rows, self.first_branch[:-1]
        first_choice = starts(np.bincount(rows.integers[0].take(firsts), minlength=self.n_states))
        model = Explicit(first_choice, self.first_branch, rows.integers[-1].copy(), rows.number)
        if self.has_choices and len(rows.words) > 1:
            differs = _changes([rows.word])
            differs[self.first_branch] = False
            for row in np.flatnonzero(differs)[:1]:
                raise ModelError(
                    f"Lines {rows.line[row - 1]} and {rows.line[row]} give one choice two actions. Give one."
                )
            for row in np.flatnonzero(np.array([len(word.split()) > 1 for word in rows.words])[rows.word])[:1]:
                raise ModelError(
                    f"Line {rows.line[row]} ends in {quoted(rows.words[rows.word[row]])}. Give one action."
                )
            model.words, model.word = rows.words, rows.word.take(firsts)
        return model

    def rewards(self, source: Source, kind: str) -> tuple[str | None, Floats]:
        """The name of a file's reward structure, if it gives one, and the reward of each state or branch."""
        comments, heading = source.heading(required=self.counted)
        n_integers = 1 if kind == "states" else len(self.rows.integers)
        form = ["state reward", "state target reward", "state choice target reward"][n_integers - 1]
        is_data = not self.counted and heading[:1].isdigit()
        rows = source.rows(form, n_integers, has_number=True, first=heading * is_data)
        counts = _counts(heading)
        if self.counted and (len(counts) != max(n_integers, 2) or counts[0] != self.n_states):
            raise ModelError(f"It begins with {quoted(heading)}, not with the counts for {self.n_states} states.")
        if self.counted and counts[-1] != len(rows.line):
            raise ModelError(f"It has {len(rows.line):,} rewards of {counts[-1]:,}. It is cut short, or that is wrong.")
        for row in np.flatnonzero(rows.word)[:1]:
            raise ModelError(f"Line {rows.line[row]} has more than '{form}'. Remove the rest.")
        require_states(rows, self.n_states, 0, -1)
        name = named[1] if (named := _STRUCTURE.search(comments)) else None
        if kind == "states":
            return name, _spread(rows, rows.integers[0], np.arange(self.n_states))
        return name, _spread(rows, self._keys(rows), self._own_keys)

    @cached_property
    def _own_keys(self) -> Ints:
        choice = np.arange(len(self.first_branch) - 1).repeat(np.diff(self.first_branch))
        return _joined([choice, self.rows.integers[-1]])

    def _keys(self, rows: Rows) -> Ints:
        """A number for the choice and the target of each row, or a negative one if the model lacks that choice."""
        runs = np.flatnonzero(_changes(rows.integers[:-1]))
        known, wanted = (
            _joined([column.take(firsts[:-1]) for column in own.integers[:-1]])
            for own, firsts in ((self.rows, self.first_branch), (rows, runs))
        )
        choice = known.searchsorted(wanted)
        choice[known.take(choice, mode="clip") != wanted] = -1
        return _joined([choice.repeat(np.diff(runs)), rows.integers[-1]])


def _spread(rows: Rows, keys: Ints, known: Ints) -> Floats:
    """The number that the rows give each known key, or 0."""
    if not len(keys):
        return np.zeros(len(known))
    numbers, lines = rows.number, rows.line
    if (keys[1:] <= keys[:-1]).any():
        order = np.argsort(keys, kind="stable")
        keys, numbers, lines = keys[order], numbers[order], lines[order]
        repeats = np.append(False, keys[1:] == keys[:-1])
        for place in np.flatnonzero((repeats & (keys >= 0))[1:] & (numbers[1:] != numbers[:-1]))[:1]:
            raise ModelError(
                f"Lines {lines[place]} and {lines[place + 1]} give two rewards for the same thing. Keep one."
            )
        keys, numbers, lines = keys[~repeats], numbers[~repeats], lines[~repeats]
    place = keys.searchsorted(known)
    place[keys.take(place, mode="clip") != known] = len(keys)
    used = np.zeros(len(keys) + 1, bool)
    used[place] = True
    for line in lines[~used[:-1]][:1]:
        raise ModelError(f"Line {line} rewards a transition that the .tra lacks. Export both together.")
    return np.append(numbers, 0).take(place)


def _reward_models(listing: _Listing, files: list[tuple[Path, str, str]]) -> dict[str, Rewards]:
    """Files with the same number form one reward model, unless they name two."""
    check_counts(0, 0, n_rewards=len({number for _, number, _ in files}))
    found: dict[str, dict[str, tuple[str | None, Floats]]] = {}
    for file, number, suffix in files:
        with _opened(file, named=True) as source:
            found.setdefault(number, {})[_REWARD_FILES[suffix]] = listing.rewards(source, _REWARD_FILES[suffix])
    models: dict[str, Rewards] = {}
    for number, parts in found.items():
        shared = next((name for name, _ in parts.values() if name), None) or unused(f"reward{number}", models)
        for kind, (name, values) in parts.items():
            rewards = models.setdefault(name or shared, Rewards())
            if getattr(rewards, kind) is not None:
                raise ModelError(f"Two files beside it hold the rewards {quoted(name or shared)}. Remove the older.")
            setattr(rewards, kind, values)
    return models


def _companions(path: Path) -> list[tuple[Path, str, str]]:
    """Each file of the model, with its number and suffix. ``m2.srew`` is not ``m.tra``'s if there is an ``m2.tra``."""
    suffixes = "|".join(map(re.escape, [".tra", ".lab", ".sta", *_REWARD_FILES]))
    pattern = re.compile(f"{re.escape(path.stem)}([0-9]*)((?i:{suffixes}))")
    matches = ((file, pattern.fullmatch(file.name)) for file in path.parent.iterdir())
    files = [(file, match[1], match[2].lower()) for file, match in matches if match]
    others = tuple(number for _, number, suffix in files if suffix == ".tra" and number)
    own = [parts for parts in files if not parts[1] or (parts[2] in _REWARD_FILES and not parts[1].startswith(others))]
    seen: dict[tuple[str, str], Path] = {}
    for file, number, suffix in own:
        if (other := seen.setdefault((number, _REWARD_FILES.get(suffix, suffix)), file)) != file and suffix != ".tra":
            raise ModelError(f"Both {other.name} and {file.name} lie beside it, for the same purpose. Remove one.")
    return sorted(own, key=lambda parts: (len(parts[1]), parts[1:]))


@contextmanager
def _opened(path: Path, named: bool = False) -> Iterator[Source]:
    try:
        if path.exists() and not path.is_file():
            raise ModelError("This is not an ordinary file.")
        if (size := path.stat().st_size) > MAX_BYTES:
            raise ModelError("The file is past the limit of 2 GiB. Export the model as UMB.")
        with path.open("rb") as file:
            yield Source(file, size)
    except ModelError as error:
        raise ModelError(f"In {path.name} beside it: {error}" if named else str(error)) from None


def _counts(heading: str) -> list[int]:
    return list(map(int, heading.split())) if re.fullmatch(r"[0-9]{1,18}(\s+[0-9]{1,18}){1,3}", heading) else []


def _joined(columns: list[Ints]) -> Ints:
    """One or two columns of 31 bits as one that sorts as they do."""
    if len(columns) == 1:
        return columns[0]
    joined = np.left_shift(columns[0], 31, dtype=np.int64)
    joined |= columns[1]
    return joined


def _changes(columns: list[Ints]) -> Any:
    """Where a row differs from the one before, which includes both ends."""
    changes = np.ones(len(columns[0]) + 1, bool)
    changes[1:-1] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return changes


def _in_order(rows: Rows) -> Rows:
    state, choice = rows.integers[0], rows.integers[-2]  # in a Markov chain, both are the state
    if not ((state[1:] < state[:-1]) | ((state[1:] == state[:-1]) & (choice[1:] < choice[:-1]))).any():
        return rows
    order = np.argsort(_joined(rows.integers[:-1]), kind="stable")
    columns = [column[order] for column in rows.integers]
    return Rows(rows.line[order], columns, rows.number[order], rows.word[order], rows.words)
