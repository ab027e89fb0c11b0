"""Shares the flags about files among a command's files: the model, its tables of metrics, and what is checked."""

import os
from pathlib import Path
from typing import Any

from lpmdp.errors import ModelError
from lpmdp.model.metric_tables import read_metrics
from lpmdp.model.names import quoted, unknown
from lpmdp.model.table_files import DELIMITERS, SUFFIXES, foreign_errors
from lpmdp.model.workbooks import Workbook

_CHECKED = ("policy", "values", "q")


class Files:
    """The options with which to read each of a command's files.

    ``--encoding`` is for every table in text. Each ``--sheet`` is for the workbooks that have it, once in each.
    """

    def __init__(self, flags: dict[str, Any]):
        self._flags = flags
        self._metrics = list(map(named_file, flags["metrics"]))
        paths = {"file": flags["file"]} | {f"metrics {k}": path for k, (_, path) in enumerate(self._metrics)}
        paths |= {name: flags[name] for name in _CHECKED if flags.get(name)}
        texts = [role for role, path in paths.items() if _suffix(path) in DELIMITERS]
        self._options: dict[str, dict[str, Any]] = {role: {} for role in paths}
        if flags["encoding"]:
            for role in texts or ["file"]:
                self._options[role]["encoding"] = flags["encoding"]
        if flags["sheet"]:
            self._share_sheets({role: path for role, path in paths.items() if _suffix(path) == ".xlsx"})

    def options(self, role: str) -> dict[str, Any]:
        """``sheet`` and ``encoding``, for the file that this flag names."""
        return dict(self._options[role])

    def model_options(self) -> dict[str, Any]:
        """All that the flags say about how to read the model's file."""
        flags = self._flags
        if flags["columns"] and flags["column"]:
            raise ModelError("--columns is for a table with no headings, and --column renames one. Give one of them.")
        passed = "ignore", "exact_names", "normalize", "max_states", "counts", "support"
        options = {name: flags[name] for name in passed if flags[name]}
        if flags["normalize_rows"]:
            options["normalize"] = "rows"
        if _suffix(flags["file"]) in SUFFIXES or not self._metrics:  # or these are for the tables of metrics alone
            shared = {"columns": self.columns("columns"), "decimal": flags["decimal"]}
            options |= {name: value for name, value in shared.items() if value}
        return options | self.options("file")

    def metrics(self) -> dict[str, Any]:
        """Those in the files of ``--metrics``."""
        metrics: dict[str, Any] = {}
        shared = {"columns": self.columns("metrics_columns"), "decimal": self._flags["decimal"]}
        for number, (name, path) in enumerate(self._metrics):
            found = read_metrics(path, name, **shared, **self.options(f"metrics {number}"))
            for twice in found.keys() & metrics.keys():
                raise ModelError(f"Two files of --metrics hold {quoted(twice)}. Name one, as in --metrics NAME={path}.")
            metrics |= found
        return metrics

    def columns(self, flag: str) -> Any:
        """A list of headings, or else a dict of those to rename."""
        given = self._flags[flag].split(",") if self._flags[flag] else []
        if given and (flag == "columns" or "=" not in self._flags[flag]):
            return [heading.strip() for heading in given]
        renamed = [text.rpartition("=") for text in (*self._flags["column"], *given)]
        for text in ("".join(parts) for parts in renamed if not all(parts[1:])):
            raise ModelError(f"A column is renamed with THEIRS=OURS, as in from=state, not {quoted(text)}.")
        return {theirs.strip(): ours.strip() for theirs, _, ours in renamed} or None

    def _share_sheets(self, books: dict[str, str]) -> None:
        if not books:
            raise ModelError("Only an Excel workbook has sheets. Leave out `sheet`.")
        titles = {role: _titles(path) for role, path in books.items()}
        taken: set[tuple[str, str]] = set()
        # The model's sheet is found by its headings. Those of metrics and policies are not, since it has theirs too.
        own = [role for role, path in books.items() if os.path.realpath(path) == os.path.realpath(self._flags["file"])]
        named = [title for title in self._flags["sheet"] if title in titles.get("file", ())]
        if len(named) <= sum(role.startswith(("metrics", "policy")) for role in own):
            books = {role: path for role, path in books.items() if role != "file"}
        for role, path in books.items():
            choices = ((os.path.realpath(path), title) for title in self._flags["sheet"] if title in titles[role])
            if choice := next((choice for choice in choices if choice not in taken), None):
                self._options[role]["sheet"] = choice[1]
                taken.add(choice)
        known = [title for own in titles.values() for title in own]
        for title in (title for title in self._flags["sheet"] if title not in {title for _, title in taken}):
            if title in known:
                raise ModelError(f"No file is left to be read from the sheet {quoted(title)}. Give fewer --sheet.")
            raise unknown("sheet", title, known)


def named_file(text: str) -> tuple[str | None, str]:
    """``FILE`` or ``NAME=FILE``."""
    name, _, path = text.partition("=")
    return (name.strip(), path) if name.strip() and path and not os.path.exists(text) else (None, text)


def _suffix(path: str) -> str:
    return Path(path).suffix.lower()


def _titles(path: str) -> list[str]:
    if not os.path.isfile(os.path.expanduser(path)):
        raise ModelError(f"{path}: The file cannot be read: there is no such file.")
    with foreign_errors(".xlsx"), open(os.path.expanduser(path), "rb") as file:
        return Workbook(file).titles
