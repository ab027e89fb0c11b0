"""Reads any model one period at a time. A *stage* is the stationary model that holds a period's transitions."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Mask, Sparse
from lpmdp.errors import UnsupportedError
from lpmdp.model.draft import csr
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.mdp import MDP
from lpmdp.model.periods import stacked

_superposed: WeakKeyDictionary[MDP, MDP] = WeakKeyDictionary()


def stage_of(mdp: MDP, period: int) -> MDP:
    return mdp if mdp.periods is None else mdp.at(period)


def stages_of(mdp: MDP) -> list[MDP]:
    """Each of them once."""
    return [mdp] if mdp.periods is None else list(dict.fromkeys(map(mdp.at, range(mdp.periods))))


def has_endings(mdp: MDP) -> bool:
    return any(stage.endings is not None for stage in stages_of(mdp))


def ending_in(mdp: MDP, states: Floats | Mask) -> Floats:
    """Each pair's chance of an ending that arrives in these states, by period if the transitions change."""
    endings = {stage.dynamics: stage.endings for stage in stages_of(mdp)}

    def chance(dynamics: Dynamics) -> Floats:
        matrix = endings[dynamics]
        return np.zeros(mdp.n_pairs) if matrix is None else np.asarray(matrix @ states.astype(float))

    return stacked(mdp.dynamics, chance)


def superposed(mdp: MDP) -> MDP:
    """A stationary model with the moves of every period, for searches of the graph. Its numbers mean nothing more."""
    if mdp.periods is None:
        return mdp
    if mdp not in _superposed:
        stages = list({_pattern(stage): stage for stage in stages_of(mdp)}.values())
        endings = [stage.endings for stage in stages if stage.endings is not None]
        ending = [stage.dynamics.termination for stage in stages if stage.dynamics.termination is not None]
        matrix = _mean([stage.transitions for stage in stages], len(stages))
        structure = replace(
            stages[0]._structure,
            dynamics=Dynamics(matrix, mdp.dynamics.offsets, np.sum(ending, axis=0) / len(stages) if ending else None),
            endings=_mean(endings, len(stages)) if endings else None,
            outcomes=None,
        )
        _superposed[mdp] = stages[0]._with(structure, {})
    return _superposed[mdp]


def _pattern(stage: MDP) -> tuple[int, ...]:
    """Periods with the same possible moves share these arrays."""
    matrices = [matrix for matrix in (stage.dynamics.stored, stage.endings) if matrix is not None]
    return id(stage.dynamics.row_number), *(id(part) for matrix in matrices for part in (matrix.indices, matrix.indptr))


def _mean(matrices: Sequence[Sparse], count: int) -> Sparse:
    n_states, beside = matrices[0].shape[1], sp.hstack(matrices, format="csr")
    mean = csr(beside.data / count, beside.indices % n_states, beside.indptr.copy(), n_states)
    mean.sum_duplicates()
    return mean


def require_known(mdp: MDP) -> None:
    """Raises if the model has intervals, for a call that has no worst case to offer."""
    if mdp.uncertainty is not None:
        raise UnsupportedError(
            "This model has intervals, which only solve, evaluate, check and verify heed. For the probabilities in "
            "the middle of them, write mdp.nominal()."
        )
