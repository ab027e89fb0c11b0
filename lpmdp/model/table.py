"""A draft from a table with a row for each outcome."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Ints
from lpmdp.errors import ModelError
from lpmdp.model.draft import Draft
from lpmdp.model.headings import ACCRUAL, DISCOUNT, LABEL, METRIC, START, TERMINAL, TERMINATED, renamed
from lpmdp.model.jump_chain import no_periods
from lpmdp.model.listed import draft_from_outcomes
from lpmdp.model.metrics import ByPeriod, Earnings
from lpmdp.model.names import Pairs, quoted
from lpmdp.model.outcomes import Outcomes
from lpmdp.model.renaming import Columns, Renaming
from lpmdp.model.table_periods import split_by_period, take_periods
from lpmdp.model.table_rows import TRANSITION, Rows, as_frame, tidy_table
from lpmdp.model.typos import require_one_spelling

COLUMNS = (*TRANSITION, "probability")


def draft_from_table(
    frame: Any, columns: Columns, decimal: str | None, ignore: Iterable[str], exact_names: bool
) -> Draft | ByPeriod:
    """Groups the rows by state and action, in a draft for each period if the table has periods."""
    renaming = Renaming(COLUMNS, columns)
    frame = renaming.headed(as_frame(frame, COLUMNS))
    has_rates = bool(renaming.rate_column(list(frame.columns)))
    weight = "rate" if has_rates else "probability"
    frame, exact_names = tidy_table(frame, renaming, ignore, exact_names)
    rows = Rows.of(frame, weight, decimal, exact_names)
    chances = rows.numbers[weight] * (not has_rates)  # rates that sum to 1 show nothing
    period = take_periods(rows.cells, rows.numbers, rows.pairs, chances, rows.flags.get(TERMINAL), rows.place)
    if has_rates and period is not None:
        raise no_periods()
    for bad in np.flatnonzero(chances < 0)[:1].tolist():
        raise ModelError(
            f"In {rows.place(bad)}, {rows.pairs.mention(bad)} has the probability {chances[bad]:.10g}. Give a number "
            "from 0 to 1, or head a column of rates 'rate'."
        )
    draft = draft_of(rows, weight, period)
    return draft if period is None else split_by_period(draft, int(period.max()) + 1)


def draft_of(rows: Rows, weight: str, period: Ints | None = None) -> Draft:
    """The draft whose matrix holds the column ``weight``. Its pairs are sorted, and listed once for each period."""
    states, actions, state, action = rows.pairs.states, rows.pairs.actions, rows.pairs.state, rows.pairs.action
    values, flags, target, place = dict(rows.numbers), dict(rows.flags), rows.target, rows.place
    periods, dated = (1, state) if period is None else (int(period.max()) + 1, period * len(states) + state)
    weights, has_rates = values.pop(weight), weight == "rate"
    accrued = [name for name in values if has_rates and name.casefold().startswith(ACCRUAL)]
    accruals = {name[len(ACCRUAL) :].strip() or name: values.pop(name) for name in accrued}
    start, discount = values.pop(START, None), values.pop(DISCOUNT, None)
    values = renamed(values, lambda heading: heading.removeprefix(METRIC) or heading)

    key = dated * len(actions) + action
    order = np.argsort(key, kind="stable")
    indptr = np.append(np.flatnonzero(np.diff(key[order], prepend=-1)), len(key))
    first = order[indptr[:-1]]
    pairs = Pairs(states, actions, state[first], action[first])
    ends = flags.pop(TERMINATED)[order] if TERMINATED in flags else None
    metrics = {name: column[order] for name, column in values.items()}
    draft = draft_from_outcomes(pairs, Outcomes(indptr, target[order], weights[order], ends, metrics))
    draft.locate_row = lambda row: place(int(first[row]))
    if not rows.exact_names:
        require_one_spelling(states, pairs.state, pairs.action, draft.locate_row, weight != "probability")
        require_one_spelling(actions, pairs.action, pairs.state, draft.locate_row, weight != "probability")
    draft.locate_state = lambda number: place(int((target == number).argmax())) if number in target else "`support`"

    by_state = partial(_shared, state, len(states), place, "for all rows of a state")
    by_dated_state = partial(_shared, dated, periods * len(states), place, "for all rows of a state")
    if TERMINAL in flags:
        marked = flags.pop(TERMINAL)
        draft.terminal = by_state(TERMINAL, marked)
        arrival = {name: by_dated_state(name, column * marked) for name, column in values.items()}
        draft.metrics = {name: replace(earned, states=arrival[name]) for name, earned in draft.metrics.items()}
    if has_rates:
        by_pair = partial(
            _shared, key[first].searchsorted(key), len(first), place, "for all rows of a state and action"
        )
        ended = np.zeros(len(state), bool) if draft.terminal is None else draft.terminal[state]
        draft.has_rates = True
        draft.accruals = {
            name: Earnings(by_pair(ACCRUAL + name, column), by_state(ACCRUAL + name, column * ended))
            for name, column in accruals.items()
        }
    draft.labels = {name.removeprefix(LABEL): by_state(name, column) for name, column in flags.items()}
    draft.start = None if start is None else by_state(START, start)
    if discount is not None:
        draft.discount = _shared(np.zeros_like(state), 1, place, "in every row", DISCOUNT, discount)[0]
    return draft


def _shared(
    group: Ints, n_groups: int, place: Callable[[int], str], rule: str, name: str, column: NDArray[Any]
) -> NDArray[Any]:
    """The one value that a column has in each group of rows."""
    values = np.zeros(n_groups, column.dtype)
    values[group[::-1]] = column[::-1]
    if (differs := values[group] != column).any():
        bad = int(differs.argmax())
        raise ModelError(
            f"In {place(bad)}, column {quoted(name)} holds {column[bad]}, but earlier it holds {values[group[bad]]}. "
            f"It must be the same {rule}."
        )
    return values
