"""Models as workbooks with a labelled matrix on the sheet of each action, and a sheet for each metric."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.errors import ModelError
from lpmdp.model.cells import distinct, is_number, number_columns, typed_names
from lpmdp.model.columns import OBJECTIVES, missing
from lpmdp.model.draft import Draft
from lpmdp.model.layouts import by_action
from lpmdp.model.listed import in_natural_order
from lpmdp.model.metric_tables import read_metrics
from lpmdp.model.names import Names, Pairs, listing, quoted, unknown
from lpmdp.model.spelling import find_in_any_case, folded
from lpmdp.model.table_files import foreign_errors
from lpmdp.model.workbooks import Workbook

_METRIC = re.compile(r"metric\s+(.+)", re.IGNORECASE)  # a sheet's title cannot hold a colon
_NO_TOTALS = "Remove any totals, units and notes from the matrix."


@dataclass(frozen=True)
class _Sheet:
    """The cells of a sheet that have a name to their left and a name above. ``lines`` are the rows' numbers."""

    title: str
    down: list[Any]
    across: list[Any]
    cells: Any
    lines: list[int]

    @property
    def is_square(self) -> bool:
        """Whether most names across are also names down. A slip in one of them is reported later."""
        return 2 * len(set(map(folded, self.across)) & set(map(folded, self.down))) > max(
            len(self.across), len(self.down)
        )

    @property
    def metric_name(self) -> str | None:
        """That which the title gives, if it can only be a metric's."""
        title = self.title.strip()
        named = _METRIC.fullmatch(title)
        name = named[1] if named else title
        objective = name.lower() if named else name.lower().removesuffix("s")
        return objective if objective in OBJECTIVES else name if named else None

    def error(self, message: object) -> ModelError:
        return ModelError(f"In sheet {self.title!r}: {message}")

    def positions(self, labels: Sequence[Any], names: Names) -> Ints:
        """Where these labels are among the names, which they must list once each."""
        side, found = "row" if labels is self.down else "column", find_in_any_case(labels, names)
        for bad in np.flatnonzero(found < 0)[:1]:
            fault = f"A {side} has no name." if labels[bad] is None else unknown(names.kind, labels[bad], names)
            raise self.error(f"{fault} {_NO_TOTALS}")
        counts = np.bincount(found, minlength=len(names))
        for bad in np.flatnonzero(counts != 1)[:1]:
            fault = f"There are {counts[bad] or 'no'} {side}s for {names.kind} {quoted(names[bad])}."
            raise self.error(f"{fault} Give one. {_NO_TOTALS}")
        return found

    def numbers(self, decimal: str | None) -> Floats:
        """The cells, with NaN where they are blank."""
        codes, found = distinct(self.cells.ravel())
        filled = np.flatnonzero(np.array([cell is not None for cell in found], bool)[codes])
        values, width = np.full(self.cells.shape, np.nan), len(self.across)

        def place(entry: int) -> str:
            return f"sheet {self.title!r}, line {self.lines[filled[entry] // width]}"

        if len(filled):
            values.flat[filled] = number_columns({"": self.cells.flat[filled]}, place, decimal=decimal)[""]
        return values


def draft_from_sheets(path: Path, decimal: str | None, ignore: Iterable[str]) -> Draft | None:
    """The model in a workbook, or ``None`` if no sheet holds a matrix. A blank row is an action that a state lacks."""
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    with path.open("rb") as file, foreign_errors(".xlsx"):
        book = Workbook(file)
        grids = {title: book.grid(title) for title in book.titles if title not in ignore}
    sheets = [sheet for title, grid in grids.items() if (sheet := _labelled(title, grid)) is not None]
    matrices = [sheet for sheet in sheets if sheet.is_square and sheet.metric_name is None]
    if not matrices:
        return None
    for title in (title for title in ignore if title not in book.titles):
        raise unknown("sheet to ignore called", title, book.titles)
    found = [state for state in dict.fromkeys(matrices[0].down) if state is not None]
    states, _ = in_natural_order("state", found, np.arange(len(found)))
    actions = Names.checked("action", typed_names([sheet.title.strip() for sheet in matrices]))
    _require_no_metric_among(matrices, states, actions)
    blocks, lines = zip(*(_transitions(sheet, states, decimal) for sheet in matrices))
    line = np.concatenate(lines)
    available = np.flatnonzero(line)
    action, state = np.divmod(available, len(states))
    draft = Draft(by_action(blocks, "the sheets")[available], Pairs(states, actions, state, action))
    draft.locate_row = lambda row: f"sheet {matrices[action[row]].title!r}, line {line[available[row]]}"
    metrics: dict[str, Any] = {}
    for sheet in (sheet for sheet in sheets if not any(sheet is matrix for matrix in matrices)):
        if (name := sheet.metric_name or sheet.title.strip()) in metrics:
            raise sheet.error(f"Another sheet holds {name!r} too. Remove one.")
        if sheet.lines and not missing(grids[sheet.title].loc[: sheet.lines[0] - 1].iloc[-1], ("state", "action")):
            metrics |= read_metrics(path, name, sheet=sheet.title, decimal=decimal)  # it has a row for each pair
        else:
            metrics[name] = _metric(sheet, draft.pairs, decimal)
    draft.metrics = metrics
    return draft


def _labelled(title: str, grid: Any) -> _Sheet | None:
    """The matrix on a sheet, or ``None`` if the sheet holds only notes.

    The names across are in the first row that reaches the last column. Any rows above it are titles.
    """
    codes, found = distinct(grid.to_numpy(object).ravel())
    filled = np.array([cell is not None for cell in found], bool)[codes].reshape(grid.shape)
    if not filled.any():
        return None
    cells = np.fromiter(found, object, len(found))[codes].reshape(grid.shape)
    top = int(filled[:, np.flatnonzero(filled.any(axis=0))[-1]].argmax())
    rows = top + 1 + np.flatnonzero(filled[top + 1 :].any(axis=1))
    has_numbers = any(map(is_number, found))
    if len(rows):
        left = int(filled[rows].any(axis=0).argmax())
        columns = left + 1 + np.flatnonzero(filled[top:, left + 1 :].any(axis=0))
        columns = columns[[not _are_remarks(cells[rows, column]) for column in columns]]
        names = typed_names([*cells[rows, left], *cells[top, columns]])
        down, across = names[: len(rows)], names[len(rows) :]
        sheet = _Sheet(title, down, across, cells[np.ix_(rows, columns)], grid.index[rows].tolist())
        if has_numbers or sheet.is_square or sheet.metric_name:
            return sheet
    return _Sheet(title, [], [], cells[:0, :0], []) if has_numbers else None


def _are_remarks(cells: Any) -> bool:
    return not any(map(is_number, cells)) and any(cell is not None for cell in cells)


def _require_no_metric_among(matrices: list[_Sheet], states: Names, actions: Names) -> None:
    """Where the actions are named as the states are, a metric's sheet is square too. A number names no metric."""
    if (find_in_any_case(states, actions) >= 0).all():
        others = (sheet for sheet, state in zip(matrices, find_in_any_case(actions, states)) if state < 0)
        for sheet in (sheet for sheet in others if not is_number(sheet.title)):
            raise sheet.error(
                "The names across are both states and actions, so this could be an action or a metric. If it is a "
                f"metric, call the sheet {'metric ' + sheet.title!r}. If not, rename the sheets of the other actions."
            )


def _transitions(sheet: _Sheet, states: Names, decimal: str | None) -> tuple[Floats, Ints]:
    """An action's matrix, and the line of each of its rows, or 0 for a blank one."""
    rows, columns = (np.argsort(sheet.positions(labels, states)) for labels in (sheet.down, sheet.across))
    matrix = sheet.numbers(decimal)[np.ix_(rows, columns)]
    filled = ~np.isnan(matrix).all(axis=1)
    if not filled.any():
        raise sheet.error("The matrix is blank. If it holds formulas, open the workbook and save it, to compute them.")
    return np.nan_to_num(matrix, copy=False), np.array(sheet.lines)[rows] * filled


def _metric(sheet: _Sheet, pairs: Pairs, decimal: str | None) -> Floats:
    """``(S, A)``, or ``(S,)`` from a single column that is no action's."""
    states, actions = pairs.states, pairs.actions
    is_action = find_in_any_case(sheet.across, actions) >= 0
    if (find_in_any_case(sheet.across, states) >= 0).any() and not is_action.any():
        if len(sheet.down) and (find_in_any_case(sheet.down, actions) >= 0).all():
            raise sheet.error("A metric has the states down, but here they are across. Transpose it.")
        if sheet.metric_name is None:
            raise sheet.error(
                f"The states are across, but down its first column are {listing(sheet.down, len(sheet.down))}. An "
                "action's sheet has all the states in both."
            )
    if not len(is_action) or (find_in_any_case(sheet.down, states) < 0).all():
        raise sheet.error(
            "This is neither an action, with the states down and across, nor a metric, with the states down and the "
            f"actions across. If it is no part of the model, give ignore=[{sheet.title!r}]."
        )
    values = sheet.numbers(decimal)[np.argsort(sheet.positions(sheet.down, states))]
    if is_action.tolist() == [False]:
        return values[:, 0]
    return values[:, np.argsort(sheet.positions(sheet.across, actions))]
