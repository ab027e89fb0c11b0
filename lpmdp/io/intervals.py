"""The transitions of a model checker's file, which may be intervals."""

from dataclasses import dataclass

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.errors import ModelError
from lpmdp.model.boxes import central, entries_on, interval_boxes, union
from lpmdp.model.draft import Draft, csr
from lpmdp.model.mdp import MDP
from lpmdp.model.metrics import by_transition


def add_intervals(draft: Draft, upper: Floats) -> None:
    """Takes the entries of the draft's matrix for lower bounds, and puts the `central` rows in their place."""
    given, lower = draft.matrix, draft.matrix.data
    low, high = (csr(own, given.indices, given.indptr, given.shape[1]).copy() for own in (lower, upper))
    low.sum_duplicates()
    high.sum_duplicates()
    if draft.by_outcome and high.nnz < given.nnz:
        raise ModelError("A choice has two intervals to one state, with rewards on branches. Merge those branches.")
    boxes = interval_boxes(low, high, high, np.ones(len(draft.pairs), bool), draft.pairs.mention)
    low, high = (csr(own, boxes.indices, boxes.indptr, given.shape[1]).copy() for own in (boxes.lower, boxes.upper))
    draft.bounds, given.data = (low, high), central(lower, upper, given.indptr)


def uncertain_reward(where: str) -> ModelError:
    """The error for a reward that is a proper interval."""
    return ModelError(
        f"{where} has an interval for a reward, and lpmdp takes intervals only for probabilities. Put the end that is "
        "worse for you in its place."
    )


@dataclass(frozen=True)
class Branches:
    """What a file lists for each pair: its transitions, or all that its intervals allow. Terminal states have none.

    Attributes
    ----------
    probability
        An entry for each branch, or a row with its lower and upper bound.
    nominal
        The model's own probabilities, if they are not those that a reader would give it.
    """

    offsets: Ints
    target: Ints
    probability: Floats
    nominal: Floats | None = None

    @classmethod
    def of(cls, mdp: MDP) -> "Branches":
        matrix, intervals = mdp.transitions, mdp.uncertainty
        if intervals is None:
            return cls(matrix.indptr, matrix.indices, matrix.data)
        pattern = union(np.ones(mdp.n_pairs, bool), matrix, intervals.upper)
        lower, upper, own = (entries_on(pattern, part) for part in (intervals.lower, intervals.upper, matrix))
        same = np.array_equal(own, central(lower, upper, pattern.indptr))
        return cls(pattern.indptr, pattern.indices, np.column_stack([lower, upper]), None if same else own)

    def paid(self, mdp: MDP, name: str) -> Floats:
        """What each branch pays. One that the model's own transitions lack pays its pair's mean."""
        matrix, amounts = mdp.transitions, by_transition(mdp.outcomes, name)
        if len(self.target) == matrix.nnz:
            return amounts
        pair = np.arange(mdp.n_pairs).repeat(np.diff(self.offsets))
        paid = mdp.metrics[name][pair]
        paid[matrix[pair, self.target] > 0] = amounts
        return paid
