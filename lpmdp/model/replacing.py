"""Gives a model other transitions, and carries over what its outcomes pay."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Sparse
from lpmdp.errors import ModelError
from lpmdp.model.by_state import numbers
from lpmdp.model.draft import Draft, Structure, csr, settle, starts
from lpmdp.model.jump_chain import jump_chain, per_decision
from lpmdp.model.labelled import is_pandas
from lpmdp.model.layouts import draft_from_arrays, draft_from_pairs, is_matrix_list
from lpmdp.model.metrics import Metric, averaged
from lpmdp.model.names import Pairs
from lpmdp.model.outcomes import Outcomes
from lpmdp.model.rates import TIME
from lpmdp.pickling import ReadOnlyMapping


def with_transitions(
    old: Structure, means: Mapping[str, Floats], given: Any, rates: bool
) -> tuple[Structure, dict[str, Floats]]:
    """The structure with these transitions, or rates, and each metric's mean for each pair."""
    time = old.continuous_time
    structure = _settled(old, by_pair(given, old.pairs), rates)
    metrics = {name: Metric(values) for name, values in (means if time is None else time.lumps).items()}
    if old.outcomes is not None:
        outcomes = _carried_over(old, structure.dynamics.matrix, metrics)
        for name, paid in outcomes.metrics.items():
            rows = np.array([averaged(row, outcomes.probability, outcomes.offsets) for row in np.atleast_2d(paid)])
            before = metrics[name].by_pair
            metrics[name] = Metric(np.where(old.terminal[old.pairs.state], before, rows.reshape(before.shape)))
        structure = replace(structure, outcomes=outcomes)
    if time is not None:
        accruals = {name: Metric(values) for name, values in time.accruals.items() if name != TIME}
        structure, metrics = per_decision(structure, metrics, accruals)
    return structure, {name: metrics[name].by_pair for name in means}


def by_pair(given: Any, pairs: Pairs, what: str = "transitions") -> Sparse:
    """A new matrix with a row for each pair, from one of those or from what ``from_arrays`` takes."""
    states, actions = pairs.states, pairs.actions
    if not (sp.issparse(given) or is_pandas(given) or is_matrix_list(given)):
        given = numbers(given, f"the {what}")
    shape, cube = getattr(given, "shape", None), (len(states), len(actions), len(states))
    if shape == (len(pairs), len(states)):
        return draft_from_pairs(given, pairs.state, pairs.action, None, states, actions).matrix
    if not is_matrix_list(given) and sorted(shape or ()) != sorted(cube):
        raise ModelError(
            f"The {what} have shape {shape}. Give {(len(pairs), len(states))}, with a row for each of mdp.pairs, "
            f"or a matrix for each action, or {cube}."
        )
    if not is_matrix_list(given) and len(states) == len(actions) > 1:
        raise ModelError(
            f"The shape {shape} of the {what} does not show which axis is the action. Give a list with a matrix "
            "for each action, or a row for each of mdp.pairs."
        )
    matrix = draft_from_arrays(given, None, None, None, states, actions).matrix
    return matrix[pairs.state.astype(np.int64) * len(actions) + pairs.action]


def _settled(old: Structure, matrix: Sparse, rates: bool) -> Structure:
    time, both = old.continuous_time, Outcomes.of(matrix, old.endings)
    draft = Draft(csr(both.probability, both.next_state, both.offsets, matrix.shape[1]), old.pairs, ends=both.ends)
    if rates and time is None:
        raise ModelError("This model is not in continuous time. Leave out rates=True, or build a new model with it.")
    if rates:
        draft = jump_chain(draft, old.terminal)
    elif time is not None:
        draft.total_rates = time.rates
    try:
        return replace(settle(draft, old.terminal), pairs=old.pairs, source=None, outcome_source=None)
    except ModelError as error:
        kept = " The model keeps its endings, which count in each row's sum." * (old.endings is not None)
        chain = " To replace the rates, and not just the chance of each next event, give replace rates=True."
        raise ModelError(f"{error}{kept}{chain * (time is not None)}") from None


def _carried_over(old: Structure, matrix: Sparse, means: Mapping[str, Metric]) -> Outcomes:
    """Outcomes that share a next state keep their proportions. A transition that is new pays its pair's old mean."""
    outcomes, before, entries = old.all_outcomes(), old.dynamics.matrix, Outcomes.of(matrix)
    ends = np.zeros(len(outcomes), bool) if outcomes.ends is None else outcomes.ends
    was, now = (_entries(own, outcomes) for own in (before, matrix))
    scaled = np.where(ends, outcomes.probability, outcomes.probability / np.where(was > 0, was, 1) * now)
    fresh = _entries(before, entries) == 0
    pair = np.append(outcomes.pair, entries.pair[fresh])
    probability = np.append(scaled, entries.probability[fresh])
    order = np.argsort(pair, kind="stable")
    order = order[probability[order] > 0]
    paid = {
        name: np.concatenate([values, means[name].by_pair[..., entries.pair[fresh]]], axis=-1)[..., order]
        for name, values in outcomes.metrics.items()
    }
    return Outcomes(
        starts(np.bincount(pair[order], minlength=len(old.pairs))).astype(np.int32),
        np.append(outcomes.next_state, entries.next_state[fresh])[order],
        probability[order],
        None if outcomes.ends is None else np.pad(ends, (0, fresh.sum()))[order],
        ReadOnlyMapping(paid),
    )


def _entries(matrix: Sparse, outcomes: Outcomes) -> Floats:
    return np.asarray(matrix[outcomes.pair, outcomes.next_state] if len(outcomes) else [], float)
