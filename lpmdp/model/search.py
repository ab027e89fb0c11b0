"""A draft from the user's own step function, whose states are found by breadth-first search."""

from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats
from lpmdp.errors import ModelError
from lpmdp.model.by_state import numbers, state_mask
from lpmdp.model.draft import Draft, csr
from lpmdp.model.listed import draft_from_outcomes, in_natural_order
from lpmdp.model.names import Names, Pairs, plain, quoted, unknown
from lpmdp.model.outcomes import Outcomes

MAX_STATES = 1_000_000  # a search that never ends gets here in seconds
MAX_TRANSITIONS = 50_000_000  # they take a few gigabytes
_REPORT_EVERY = 1 << 16  # outcomes


@dataclass(frozen=True)
class Budget:
    """How far a search may go, and whether it shows how far it is."""

    max_states: int
    max_transitions: int | None
    progress: bool | None


def draft_from_function(
    step: Callable[[Any, Any], Iterable[Any]],
    actions: Any,
    states: Iterable[Any] | None,
    start: Any,
    terminal: Any,
    budget: Budget,
) -> Draft:
    """Calls ``step`` once for each pair of a state that is not terminal."""
    if not callable(step):
        raise ModelError(f"`step` must be a function of the state and the action, not {quoted(step)}.")
    fixed = None if states is None else Names.checked("state", states)
    menu = None if callable(actions) else Names.checked("action", actions)
    search = _Search(list(_roots(start) if fixed is None else fixed), fixed, budget)
    stops = _stops(terminal, fixed)
    if stops is not None and search.found and all(map(stops, search.found)):
        return already_over(fixed or Names("state", search.found), menu or Names("action", range(1)))
    with closing(search):
        search.run(step, actions if menu is None else lambda state: menu.values, stops)

    chosen = search.pair_action
    try:
        numbered = {action: number for number, action in enumerate(dict.fromkeys(chosen) if menu is None else menu)}
    except TypeError as error:
        raise ModelError(f"Actions must be hashable ({error}). Use tuples in place of lists.") from None
    action: Any = np.fromiter(map(numbered.__getitem__, chosen), np.int64, len(chosen))
    if menu is None:
        menu, action = in_natural_order("action", list(map(plain, numbered)), action)
    pairs = Pairs(fixed or Names("state", search.found), menu, np.array(search.pair_state, np.int64), action)
    probability = _floats(search.probabilities, "the probabilities that step() yields")
    target = np.array(search.targets, np.int32)
    draft = draft_from_outcomes(pairs, Outcomes(np.array(search.indptr), target, probability, None, search.metrics()))
    draft.locate_row = lambda row: "step()"
    return draft


def already_over(states: Names, actions: Names) -> Draft:
    """The model in which every state is terminal. ``step`` has named no metric, and nothing is earned."""
    first = np.zeros(1, np.int32)
    return Draft(
        csr(np.zeros(0), first[:0], first.repeat(2), len(states)), Pairs(states, actions, first, first), {"reward": 0}
    )


class _Search:
    """Flat lists of everything that ``step`` has yielded. They keep no tuple or dict, which the user may reuse."""

    def __init__(self, found: list[Any], fixed: Names | None, budget: Budget):
        self.found, self.fixed, self.budget = found, fixed, budget
        self._bar: Any = None
        self.index = {state: number for number, state in enumerate(found)}
        self.pair_state: list[int] = []
        self.pair_action: list[Any] = []
        self.indptr = [0]
        self.probabilities: list[Any] = []
        self.targets: list[int] = []
        self.sizes: list[int] = []
        self.keys: list[Any] = []
        self.values: list[Any] = []

    def run(self, step: Any, actions: Any, stops: Callable[[Any], Any] | None) -> None:
        index, probabilities, targets, indptr = self.index, self.probabilities, self.targets, self.indptr
        sizes, keys, values = self.sizes, self.keys, self.values
        pair_state, pair_action = self.pair_state, self.pair_action
        unreported = self._outcomes_until_report()
        for number, state in enumerate(self.found):  # the list grows as the loop goes
            if stops is not None and stops(state):
                continue
            available = actions(state)
            if isinstance(available, str) or not hasattr(available, "__iter__"):
                raise ModelError(f"actions({quoted(state)}) gave {quoted(available)}. Return a list of actions.")
            for action in available:
                outcomes = step(state, action)
                if not hasattr(outcomes, "__iter__"):
                    raise _malformed(state, action, outcomes)
                for outcome in outcomes:
                    try:
                        probability, arrival, earned = outcome
                        target, amounts = index.get(arrival), earned.values()
                    except (TypeError, ValueError, AttributeError):
                        probability, arrival, earned = _shorthand(state, action, outcome)
                        target, amounts = index.get(arrival), earned.values()
                    if target is None:  # what cannot happen may well name a state that does not exist
                        impossible = not isinstance(probability, np.ndarray) and probability == 0
                        target = number if impossible else self._add(arrival, state, action)
                    probabilities.append(probability)
                    targets.append(target)
                    sizes.append(len(earned))
                    keys += earned
                    values += amounts
                    unreported -= 1
                    if not unreported:
                        unreported = self._report(state, action)
                pair_state.append(number)
                pair_action.append(action)
                indptr.append(len(targets))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _outcomes_until_report(self) -> int:
        most = self.budget.max_transitions
        return _REPORT_EVERY if most is None else max(int(min(_REPORT_EVERY, most + 1 - len(self.targets))), 1)

    def _report(self, state: Any, action: Any) -> int:
        """Shows the progress, or stops a search that has gone too far. Returns when to report next."""
        most, progress = self.budget.max_transitions, self.budget.progress
        if most is not None and len(self.targets) > most:
            raise ModelError(
                f"The search found more than max_transitions={most:,} outcomes among {len(self.found):,} states; the "
                f"last came from step({quoted(state)}, {quoted(action)}). Bound what grows without end, or raise "
                "max_transitions."
            )
        if self._bar is None:
            self._bar = monitor.progress_bar(progress, "{n:,} outcomes{postfix}")
        self._bar.set_postfix_str(f"{len(self.found):,} states", refresh=False)
        self._bar.update(len(self.targets) - self._bar.n)
        return self._outcomes_until_report()

    def _add(self, arrival: Any, state: Any, action: Any) -> int:
        number = len(self.found)
        if self.fixed is not None:
            error = unknown("state", arrival, self.fixed)
            raise ModelError(f"step({quoted(state)}, {quoted(action)}) leads outside `states`. {error}")
        if number >= (most := self.budget.max_states):
            raise ModelError(
                f"The search found more than max_states={most:,} states; the last was {quoted(arrival)}. "
                "Bound what grows without end, round states that hold floats, or raise max_states."
            )
        self.found.append(plain(arrival))
        self.index[arrival] = number
        return number

    def metrics(self) -> dict[str, Floats]:
        """The value of each metric for each outcome."""
        names = {name: number for number, name in enumerate(dict.fromkeys(self.keys))}
        for name in names:
            if not (isinstance(name, str) and name):
                raise ModelError(f"step() yields a metric called {quoted(name)}. Name metrics with text.")
        values = _floats(self.values, "the metrics that step() yields")
        count = len(self.targets)
        if self.keys == list(names) * count:  # every outcome has every metric, in one order
            table = values.reshape(count, len(names)).T
        else:
            table = np.zeros((len(names), count))
            column = np.fromiter(map(names.__getitem__, self.keys), np.int32, len(self.keys))
            table[column, np.arange(count).repeat(self.sizes)] = values
        return dict(zip(names, table))


def _floats(values: list[Any], what: str) -> Floats:
    array = numbers(values, what)
    if array.ndim != 1:
        raise ModelError(f"Expected single numbers for {what}, but found {quoted(values[0])}.")
    return array


def _shorthand(state: Any, action: Any, outcome: Any) -> tuple[float, Any, Mapping[str, Any]]:
    """An outcome that gives no metrics, or just a reward."""
    try:
        probability, arrival, *rest = outcome
        hash(arrival)
        (reward,) = rest or [None]
        return float(probability), arrival, {} if reward is None else {"reward": float(reward)}
    except (TypeError, ValueError):
        raise _malformed(state, action, outcome) from None


def _malformed(state: Any, action: Any, given: Any) -> ModelError:
    return ModelError(
        f"step({quoted(state)}, {quoted(action)}) gave {quoted(given)}. It must yield "
        "(probability, next_state, {metric: value}), where the state is hashable: a tuple, not a list or an array."
    )


def _roots(start: Any) -> Names:
    if start is None or isinstance(start, list | np.ndarray):
        raise ModelError("Give `start` as a state or {state: probability} to search from, or list all `states`.")
    return Names.checked("state", start if isinstance(start, Mapping | set) else [start])


def _stops(terminal: Any, fixed: Names | None) -> Callable[[Any], Any] | None:
    """Whether a state is terminal, which the search must know before it has found them all."""
    if terminal is None or callable(terminal):
        return terminal if callable(terminal) else None
    if fixed is not None:
        mask = state_mask(fixed, terminal, {}, "`terminal`")
        return lambda state: mask[fixed.index(state)]
    if isinstance(terminal, str | bytes | tuple) or not isinstance(terminal, Iterable):
        terminal = [terminal]
    elif isinstance(terminal, Mapping):
        terminal = [state for state, member in terminal.items() if member]
    elif iter(terminal) is terminal:
        raise ModelError("Give `terminal` as a list, a set or a predicate. An iterator can be read only once.")
    return (terminal if isinstance(terminal, Set | range) else Names.checked("terminal state", terminal)).__contains__
