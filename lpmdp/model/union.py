"""The disjoint union of models: one model that has the states of them all, and no transition from one to another."""

from collections.abc import Iterable, Sequence

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.model.draft import Structure, csr, starts
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.mdp import MDP, NonstationaryMDP
from lpmdp.model.names import Names, Pairs
from lpmdp.model.outcomes import Outcomes
from lpmdp.pickling import ReadOnlyMapping


def disjoint_union(models: Sequence[MDP], states: Names) -> MDP:
    """It has the metrics and labels that all models share, for as many periods as all have them.

    States and pairs keep their order, and each action is named by its position in its own model. No model may have
    rates or endings.
    """
    metrics = _shared(model.metrics for model in models)
    if all(model.periods is None for model in models):
        return _stationary_union(models, states, metrics)
    lengths = [model.periods for model in models if model.periods is not None]
    lengths += [len(values) for model in models for values in model.metrics.values() if values.ndim > 1]
    numbers: dict[tuple[MDP, ...], int] = {}
    order = [numbers.setdefault(tuple(model.at(t) for model in models), len(numbers)) for t in range(min(lengths))]
    return NonstationaryMDP((_stationary_union(stages, states, metrics) for stages in numbers), order)


def _stationary_union(models: Sequence[MDP], states: Names, metrics: Sequence[str]) -> MDP:
    firsts, matrices = starts(np.array([model.n_states for model in models])), [model.transitions for model in models]
    pair_state = _joined_positions([model.pair_state for model in models], firsts)
    pair_action = np.concatenate([model.pair_action for model in models])
    columns = _joined_positions([matrix.indices for matrix in matrices], firsts)
    indptr = _joined_offsets([matrix.indptr for matrix in matrices])
    transitions = csr(np.concatenate([matrix.data for matrix in matrices]), columns, indptr, len(states))
    terminal = np.concatenate([model.terminal for model in models])
    termination = terminal[pair_state].astype(float) if terminal.any() else None
    structure = Structure(
        Pairs(states, Names("action", range(pair_action.max() + 1)), pair_state, pair_action),
        Dynamics(transitions, starts(np.bincount(pair_state)), termination),
        terminal,
        None,
        _outcomes(models, firsts, metrics),
    )
    means = {name: _side_by_side([model.metrics[name] for model in models]) for name in metrics}
    labels = {
        name: np.concatenate([model.labels[name] for model in models])
        for name in _shared(model.labels for model in models)
    }
    union = object.__new__(MDP)
    union.__setstate__((structure, means, labels, None, None))
    return union


def _outcomes(models: Sequence[MDP], firsts: Ints, metrics: Sequence[str]) -> Outcomes | None:
    """They are needed only if one of these metrics is by outcome in some model."""
    parts = [model.outcomes for model in models]
    paid = {
        name: _side_by_side(
            [
                part.metrics[name] if name in part.metrics else part.spread(model.metrics[name])
                for model, part in zip(models, parts)
            ]
        )
        for name in metrics
        if any(name in part.metrics for part in parts)
    }
    if not paid:
        return None
    return Outcomes(
        _joined_offsets([part.offsets for part in parts]),
        _joined_positions([part.next_state for part in parts], firsts),
        np.concatenate([part.probability for part in parts]),
        metrics=ReadOnlyMapping(paid),
    )


def _shared(names: Iterable[Iterable[str]]) -> list[str]:
    first, *others = names
    common = set(first).intersection(*others)
    return [name for name in first if name in common]


def _joined_positions(parts: Sequence[Ints], firsts: Ints) -> Ints:
    """Positions among each model's own states, as positions among those of the union."""
    return np.concatenate(parts) + firsts[:-1].astype(np.int32).repeat(list(map(len, parts)))


def _joined_offsets(parts: Sequence[Ints]) -> Ints:
    return starts(np.concatenate([offsets[1:] - offsets[:-1] for offsets in parts]))


def _side_by_side(parts: Sequence[Floats]) -> Floats:
    """If some of the arrays have a period axis, the others are the same in each period."""
    if periods := min((len(part) for part in parts if part.ndim > 1), default=0):
        parts = [part[:periods] if part.ndim > 1 else np.broadcast_to(part, (periods, len(part))) for part in parts]
    return np.concatenate(parts, axis=-1)
