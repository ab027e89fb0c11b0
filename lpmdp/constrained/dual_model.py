"""A local model of the Lagrangian bound ``L(p)``, from the advantages of one policy, and its minimum.

If the visits ``w`` stayed as they are, moving the prices by ``d`` would change the bound by

    slack . d + sum_s w(s) max_a (A(s, a) - d . A_limits(s, a)).

That is convex, and right to second order where ``L`` is smooth. It takes no pass over the transitions, and a sample of
the states estimates the sum. Prices here are scaled: a price of 1 values a limit's unit at the size of the objective.
"""

from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.constrained.sensitivity import Sensitivity
from lpmdp.policy.rule import DecisionRule

_SAMPLE, _SAMPLE_PER_LIMIT = 400, 20  # states: a step then errs by about a tenth
_SAMPLE_PAIRS = 10  # for each of those states: where states have more actions, fewer are taken
_ACCURACY = 1e-2  # of the advantages, and of the model's minimum. The sample is no better
_ITERATIONS = 100  # only a guard: the interior-point method takes about fifteen
_CENTRING = 0.1  # the share of the duality gap that an iteration aims to leave
_TO_BOUNDARY = 0.99  # how far an iteration may go toward a bound


class Step(NamedTuple):
    """A change of the prices, and what the model predicts of it.

    Attributes
    ----------
    decrease
        By how much the bound falls.
    effect
        The most that the changes of action add up to in any limit, regardless of their signs.
    swaps
        How many states change their action.
    curvature
        The product of the changes in the slack and in the prices.
    """

    change: Floats
    decrease: float
    effect: float
    swaps: float
    curvature: float


class DualModel:
    """The model at a deterministic rule. Changes of action are expected in about the share ``reach`` of its visits.

    Attributes
    ----------
    shortfall
        What the rule is estimated to lose at the present prices.
    """

    def __init__(
        self,
        sensitivity: Sensitivity,
        rule: DecisionRule,
        visits: Floats,
        prices: Floats,
        size: float,
        units: Floats,
        reach: float,
    ):
        lp, main = sensitivity.lp, rule.pairs
        gain = sensitivity.of_priced_reward(rule, main, prices, _ACCURACY**2)[1]
        chances = _chances(sensitivity, gain, visits, reach)
        sampled = np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0) > 0  # systematic sampling
        pairs = np.flatnonzero(sampled[lp.pair_state])
        pairs = pairs[gain[pairs] > -np.inf]
        states = lp.pair_state[pairs]
        slopes = sensitivity.of_limits(rule, main, pairs, visits, _ACCURACY)[1] / chances[states]
        self._slopes = lp.comm.join(slopes / units[:, None])
        self._gain = lp.comm.join(gain[pairs] * visits[states] / chances[states] / size)
        self._stands_for = lp.comm.join((pairs != main[states]) / chances[states])
        self._firsts = np.flatnonzero(lp.comm.join(np.diff(states, prepend=-1)))
        self.shortfall = self._value(np.zeros(len(prices))) if len(self._gain) else 0.0

    def step(self, prices: Floats, sides: Ints, slack: Floats, damping: float) -> Step | None:
        """Minimises the model plus ``damping * |d|^2 / 2``, over prices of the right signs. None if that fails.

        This is a primal-dual interior-point method. Its primal variables are the probabilities of the pairs, and a
        slack for each inequality. Each state's row is eliminated, which leaves a system with one row for each limit.
        """
        n, firsts, signed = len(self._gain), self._firsts, np.flatnonzero(sides)
        if not n:
            return None
        counts = np.diff(firsts, append=n)
        slopes = np.column_stack([self._slopes, (np.eye(len(prices)) * sides)[:, signed]])
        scale = float(slack @ slack) / damping  # about the most that the bound can fall

        # Start with the same product of each variable and its reduced cost, as nearly as is easily done.
        share = scale / (len(firsts) + len(signed))
        change = sides * np.sqrt(scale / damping / len(prices)) * _CENTRING
        merit = self._gain - change @ self._slopes
        best = np.maximum.reduceat(merit, firsts).repeat(counts)
        costs = np.append(best - merit + share, (sides * (prices + change))[signed])
        x = share / costs
        x[:n] /= np.add.reduceat(x[:n], firsts).repeat(counts)

        for _ in range(_ITERATIONS):
            residual, gap = slack + damping * change - slopes @ x, float(x @ costs)
            decrease = self.shortfall - self._value(change) - float(slack @ change)
            if gap + np.abs(residual) @ np.abs(change) <= _ACCURACY * max(decrease, _ACCURACY**3 * scale):
                break
            weights, drift = x / costs, _CENTRING * gap / len(x) / costs - x
            totals = np.add.reduceat(weights[:n], firsts)
            centred = slopes.copy()
            centred[:, :n] -= (np.add.reduceat(self._slopes * weights[:n], firsts, 1) / totals).repeat(counts, 1)
            hessian = (centred * weights) @ centred.T + damping * np.eye(len(prices))
            if not np.isfinite(hessian).all():
                return None
            move = np.linalg.lstsq(hessian, centred @ drift - residual)[0]
            cost_move = move @ centred
            cost_move[:n] += (np.add.reduceat(drift[:n], firsts) / totals).repeat(counts)
            x_move = drift - weights * cost_move
            x += _step_length(x, x_move) * x_move
            length = _step_length(costs, cost_move)
            costs += length * cost_move
            change = change + length * move
        if not decrease > 0:
            return None
        effect, swaps = float((np.abs(self._slopes) @ x[:n]).max()), float(self._stands_for @ x[:n])
        return Step(change, decrease, effect, swaps, -float(change @ self._slopes @ x[:n]))

    def _value(self, change: Floats) -> float:
        return float(np.maximum.reduceat(self._gain - change @ self._slopes, self._firsts).sum())


def _step_length(positive: Floats, move: Floats) -> float:
    return _TO_BOUNDARY / max(float((-move / positive).max()), _TO_BOUNDARY)


def _chances(sensitivity: Sensitivity, gain: Floats, visits: Floats, reach: float) -> Floats:
    """Each state's chance of being sampled: in proportion to its visits, and more if two of its actions nearly tie."""
    lp, comm = sensitivity.lp, sensitivity.lp.comm
    margins = np.minimum.reduceat(np.where(gain != 0, np.abs(gain), np.inf), lp.first_pairs)
    known = margins < np.inf
    typical = comm.sum(visits[known] * margins[known]) / (comm.sum(visits[known]) or 1) or 1
    weights = visits * (1 + typical / (margins + reach * typical))
    share = min(1, _SAMPLE_PAIRS * comm.add(len(visits)) / comm.add(len(gain)))
    count = share * (_SAMPLE + _SAMPLE_PER_LIMIT * len(lp.rows))
    chances: Floats = np.minimum(weights * (count / (comm.sum(weights) or 1)), 1)
    return np.minimum(chances * (count / (comm.sum(chances) or 1)), 1)  # the certain states leave room for others
