"""What a summary says about the data behind a model from counts."""

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.criteria import Horizon
from lpmdp.dp.backward_induction import PeriodOperators, follow_forward
from lpmdp.evaluation import Evaluation
from lpmdp.model import MDP
from lpmdp.policy import Policy
from lpmdp.reductions.product import ProductMDP
from lpmdp.solution.page import Table, figure, named

_SHOWN = 5  # pairs
_VISIT_DIGITS = 4  # enough to compare them


def estimate_only(mdp: MDP) -> list[str]:
    """What the certificate of a plain solve leaves open, if the model is from counts."""
    if mdp.counts is None:
        return []
    return [
        "This is certified for the estimate only: on the true system the policy may do worse, or break a limit.",
        "For a guarantee, give uncertainty=Confidence(0.95), or on the command line --confidence 0.95.",
    ]


def least_data(evaluation: Evaluation, meaning: str) -> list[str | Table]:
    """The pairs with the greatest ``occupancy / sqrt(count)``, to which a row's effect on the error is proportional.

    ``meaning`` heads the column of occupancies. A pair whose support is one state has no error, and is left out.
    """
    mdp = evaluation.mdp
    if mdp.counts is None:
        return []
    tried, visits = mdp.counts.sum(axis=1), _pair_visits(evaluation)
    doubtful = (tried > 0) & (visits > 0)
    if mdp.support is not None:
        doubtful &= np.diff(mdp.support.indptr) > 1
    if (ends := evaluation.criterion.ends(mdp)) is not None:
        doubtful &= ~ends[mdp.pair_state]
    pairs = np.flatnonzero(doubtful)
    weights = np.log(visits[pairs] / np.sqrt(tried[pairs])).round(6)  # so that rounding errors decide no tie
    rows = [
        [
            named(mdp.states.labelled(mdp.pair_state[pair])),
            named(mdp.actions.labelled(mdp.pair_action[pair])),
            f"{tried[pair]:,}",
            figure(visits[pair], _VISIT_DIGITS),
        ]
        for pair in pairs[np.argsort(-weights, kind="stable")[:_SHOWN]].tolist()
    ]
    title = "Where the policy leans most on the least data:"
    return [title, Table(["state", "action", "observations", meaning], rows, 2)] if rows else []


def _pair_visits(evaluation: Evaluation) -> Floats:
    """Each pair's occupancy, summed over the periods."""
    mdp, criterion, policy = evaluation.mdp, evaluation.criterion, evaluation.policy
    if not isinstance(criterion, Horizon) or not isinstance(policy, Policy):
        return np.asarray(evaluation.pair_occupancy_or_nan.reshape(-1, mdp.n_pairs).sum(axis=0))
    # The occupancy of every pair in every period could take many times the memory of the solution.
    _, rule = ProductMDP.of(policy, criterion.periods, None)
    operators = PeriodOperators(mdp.dynamics, criterion.common_discount, criterion.periods)
    flow = rule.spread(follow_forward(operators, rule, evaluation.start).ravel())
    return np.asarray(np.bincount(rule.pairs % mdp.n_pairs, flow, mdp.n_pairs), float)
