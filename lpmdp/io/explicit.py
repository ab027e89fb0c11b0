"""What the formats of model checkers share: choices that need names, labels, reward models and deadlocks."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.errors import ModelError
from lpmdp.io.intervals import add_intervals
from lpmdp.model.draft import Draft, csr, starts
from lpmdp.model.listed import in_natural_order
from lpmdp.model.metrics import ByOutcome, Earnings
from lpmdp.model.names import Names, Pairs
from lpmdp.model.outcomes import Outcomes
from lpmdp.model.valuations import Valuations

UNNAMED = "__NOLABEL__"
INITIAL, DEADLOCK = "init", "deadlock"
MAX_LABEL_CELLS = 1 << 30  # labels times states: each label takes a byte in every state
MAX_REWARD_MODELS = 256  # each takes 8 bytes for every choice, even if the file gives no number
MAX_DEADLOCKS = 1_000_000  # beyond one for each transition: they take memory, but no room in the file


@dataclass
class Rewards:
    """One reward model. A step earns its state's, its choice's and its branch's."""

    states: Floats | None = None
    choices: Floats | None = None
    branches: Floats | None = None


@dataclass
class Explicit:
    """A model as a checker lists it: each state's choices, and each choice's branches.

    Attributes
    ----------
    first_choice, first_branch
        Where those of each state and of each choice begin, and where the last end.
    probability
        An entry for each branch, or a row with the two ends of its interval.
    words, word
        The names of actions, and which of them each choice has. Without ``word``, no choice has a name.
    """

    first_choice: Ints
    first_branch: Ints
    target: Ints
    probability: Floats
    words: list[str] = field(default_factory=list)
    word: Ints | None = None
    rewards: dict[str, Rewards] = field(default_factory=dict)
    labels: dict[str, Mask] = field(default_factory=dict)
    variables: dict[str, NDArray[Any]] = field(default_factory=dict)

    def draft(self) -> Draft:
        """It starts uniformly in the states labelled ``init``, and its states are named by their variables."""
        n_states = len(self.first_choice) - 1
        counts = np.diff(self.first_choice)
        state = np.arange(n_states, dtype=np.int32).repeat(counts)
        names = Valuations.of_integers(self.variables)
        actions, action = self._actions(state)
        metrics = {name: self._metric(rewards, state) for name, rewards in self.rewards.items()}
        labels = dict(self.labels)
        initial = labels.pop(INITIAL, None)
        for name in labels.keys() & metrics.keys():  # the checkers keep the two kinds of name apart
            labels[unused(f"{name}_label", {*labels, *metrics})] = labels.pop(name)
        has_intervals = self.probability.ndim > 1
        draft = Draft(
            csr(
                self.probability[:, 0] if has_intervals else self.probability, self.target, self.first_branch, n_states
            ),
            Pairs(Names("state", range(n_states) if names is None else names), actions, state, action),
            metrics,
            labels,
            start=None if initial is None or not initial.any() else initial / np.count_nonzero(initial),
            by_outcome=any(isinstance(metric, ByOutcome) for metric in metrics.values()),
        )
        if has_intervals:
            add_intervals(draft, self.probability[:, 1])
        return draft

    def with_loops(self) -> "Explicit":
        """As in PRISM and Storm, a state with no choice gets an unnamed loop and the label ``deadlock``."""
        dead = self.first_choice[1:] == self.first_choice[:-1]
        if not dead.any():
            return self
        choices = self.first_choice[:-1][dead]
        branches = self.first_branch[choices]

        def padded(values: Any, places: Ints, value: Any = 0) -> Any:
            return None if values is None else np.insert(values, places, value, axis=0)

        return replace(
            self,
            first_choice=starts(np.diff(self.first_choice) + dead),
            first_branch=starts(padded(np.diff(self.first_branch), choices, 1)),
            target=padded(self.target, branches, np.flatnonzero(dead)),
            probability=padded(self.probability, branches, 1),
            words=[*self.words, UNNAMED],
            word=padded(self.word, choices, len(self.words)),
            rewards={
                name: Rewards(parts.states, padded(parts.choices, choices), padded(parts.branches, branches))
                for name, parts in self.rewards.items()
            },
            labels=self.labels | {DEADLOCK: self.labels.get(DEADLOCK, dead) | dead},
        )

    def _metric(self, rewards: Rewards, state: Ints) -> Earnings | ByOutcome:
        rows = np.zeros(len(state)) if rewards.choices is None else rewards.choices
        if rewards.branches is None:
            return Earnings(rows, rewards.states)
        outcomes = Outcomes(self.first_branch, self.target, self.probability)
        with np.errstate(over="ignore", invalid="ignore"):  # the model reports what is not finite
            if not outcomes.differ(rewards.branches) and len(outcomes):
                return Earnings(rows + rewards.branches.take(self.first_branch[:-1], mode="clip"), rewards.states)
            rows = rows if rewards.states is None else rows + rewards.states[state]
            return ByOutcome(rewards.branches + outcomes.spread(rows), rewards.states)

    def _actions(self, state: Ints) -> tuple[Names, Ints]:
        """Names each choice: an unnamed one by its position in the state, and a second ``go`` there ``go#2``."""
        action = np.arange(len(state), dtype=np.int32)
        action -= self.first_choice.astype(np.int32, copy=False).take(state)
        is_named = np.array([word not in (UNNAMED, "") for word in self.words], bool)
        if self.word is None or not is_named.any():
            return Names("action", range(action.max(initial=0) + 1)), action
        named = np.flatnonzero(is_named.take(self.word))
        action[named] = -1
        number: dict[Any, int] = {place: place for place in range(action.max(initial=-1) + 1)}
        codes = [
            number.setdefault(action_name(word), len(number)) if is_named[k] else 0 for k, word in enumerate(self.words)
        ]
        action[named] = np.array(codes, np.int32).take(self.word[named])
        if ((action[1:] <= action[:-1]) & (state[1:] == state[:-1])).any():
            _number_repeats(state, action, number)
        used = np.zeros(len(number), bool)
        used[action] = True
        actions, position = in_natural_order("action", list(compress(number, used)), used.cumsum() - 1)
        return actions, position.astype(np.int32).take(action)


def _number_repeats(state: Ints, action: Ints, number: dict[Any, int]) -> None:
    """Gives each repeat of an action within a state a name and a number of its own."""
    key = state.astype(np.int64) * len(number) + action
    order = np.argsort(key, kind="stable")
    key = key[order]
    later = np.flatnonzero(key[1:] == key[:-1]) + 1
    repeats, rank, names = order[later], later - key.searchsorted(key[later]), list(number)
    kinds, kind = np.unique(action[repeats].astype(np.int64) * len(key) + rank, return_inverse=True)
    action[repeats] = len(names) + kind
    for original, count in (divmod(both, len(key)) for both in kinds.tolist()):
        number[unused(f"{names[original]}#{count + 1}", number)] = len(number)


def action_name(word: str) -> str | int:
    """The name that an action's word stands for."""
    return int(word) if re.fullmatch("0|-?[1-9][0-9]{0,17}", word) else word


def unused(name: str, taken: Any) -> str:
    """The name, lengthened until it is not taken."""
    while name in taken:
        name += "_"
    return name


def check_counts(n_states: int, n_branches: int, n_labels: int = 0, n_rewards: int = 0) -> None:
    """Raises if a file claims more than it could hold, or than the limits allow."""
    if n_states > n_branches + MAX_DEADLOCKS:
        raise ModelError(
            f"The file has {n_states:,} states but only {n_branches:,} transitions. The limit is {MAX_DEADLOCKS:,} "
            "more states than transitions. Number the states from 0, with no gaps."
        )
    if n_labels * n_states > MAX_LABEL_CELLS:
        raise ModelError(
            f"The file has {n_labels:,} labels on {n_states:,} states, past the limit of {MAX_LABEL_CELLS:,} for their "
            "product. Export it with fewer labels."
        )
    if n_rewards > MAX_REWARD_MODELS:
        raise ModelError(f"There are {n_rewards:,} reward models. The limit is {MAX_REWARD_MODELS}. Export fewer.")


def label_masks(sets: Iterable[Iterable[str]], code: Ints, declared: Iterable[str] = ()) -> dict[str, Mask]:
    """The states that have each label, where state ``i`` has the set numbered ``code[i]``."""
    sets = list(sets)
    holders: dict[str, list[int]] = {name: [] for name in declared}
    for number, members in enumerate(sets):
        for name in members:
            holders.setdefault(name, []).append(number)
    check_counts(len(code), len(code), len(holders))
    labels = {}
    for name, numbers in holders.items():
        held = np.zeros(len(sets), bool)
        held[numbers] = True
        labels[name] = held[code]
    return labels
