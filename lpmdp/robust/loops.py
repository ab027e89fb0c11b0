"""Nature's undiscounted MDP where it can keep a run going for ever, solved by constraint generation.

A few rows for each state make an ordinary MDP, whose loops and infinite totals the solver for `Total` handles. Each
round adds the rows that are worst at its values, until none is worse than those that it has.
"""

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.criteria import Total
from lpmdp.dp.stopping import StoppingRule
from lpmdp.errors import ConvergenceError, UnsupportedError
from lpmdp.formulations import formulation_of
from lpmdp.graph.analysis import Graph
from lpmdp.model import MDP
from lpmdp.model.draft import Structure, csr, starts
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.model_set import Rows
from lpmdp.model.names import Names, Pairs
from lpmdp.policy.rule import DecisionRule
from lpmdp.question import ask
from lpmdp.robust.backups import Chain
from lpmdp.robust.nature import Nature, finite

_ROUNDS = 200  # few are needed, so this is only a guard


class RestrictedNature:
    """Nature against one policy, with only the rows that have been found so far."""

    def __init__(self, played: Nature, rule: DecisionRule):
        self._played, self._rule, self._n = played, rule, played.step.n_states
        self._found: list[tuple[Ints, Rows, Dynamics, Floats]] = []
        self._add(np.ones(self._n, bool))

    def solve(self, margin: Floats | float = 0.0) -> Floats:
        """The least values, if each step that is not on a free loop also costs ``margin``. Nature is left at them."""
        played, rule = self._played, self._rule
        for _ in range(_ROUNDS):
            values, lowest = self._restricted(margin)
            response = played.respond(rule.pairs, finite(values), finite(values))
            worse = rule.mean(response.advantage + response.noise) < lowest
            worse &= rule.mean(response.changed.astype(float)) > 0
            if not worse.any():
                self._hold(self._chosen)
                return values
            self._add(worse)
        raise ConvergenceError("The worst case did not settle. Use Discounted(...) or Horizon(periods).")

    def _add(self, states: Mask) -> None:
        chain, own = Chain(self._played, self._rule), np.flatnonzero(states)
        self._found.append((own, self._played.held(), chain.dynamics, chain.reward))

    def _hold(self, rounds: Ints) -> None:
        """Gives each state the rows that it had in that round."""
        step = self._played.step
        by_entry = step.sets.spread(rounds[step.state])
        for number, (_, rows, _, _) in enumerate(self._found):
            self._played.put(own := by_entry == number, Rows(rows.probabilities[own], rows.targets[own]))

    def _restricted(self, margin: Floats | float) -> tuple[Floats, Floats]:
        """The values of the restricted MDP, and the least advantage of each state's rows at them, without a margin."""
        state = np.concatenate([own for own, *_ in self._found])
        order = np.argsort(state, kind="stable")
        rounds = np.arange(len(self._found)).repeat([len(own) for own, *_ in self._found])[order]
        matrix = sp.vstack([chain.matrix[own] for own, _, chain, _ in self._found], format="csr")[order]
        reward = np.concatenate([reward[own] for own, *_, reward in self._found])[order]
        state, ended = state[order], np.diff(matrix.indptr) == 0
        dynamics = Dynamics(matrix, starts(np.bincount(state)), 1.0 * ended)
        free = Graph(dynamics).end_components(reward == 0)[1]
        try:
            values, choice = _least_totals(dynamics, reward - ~free * np.broadcast_to(margin, self._n)[state])
        except UnsupportedError:
            raise UnsupportedError(
                "On some model of the set, gains and losses cancel on a loop, so the total has no value. Use "
                "Discounted(...) or Horizon(periods)."
            ) from None
        self._chosen = rounds[choice]
        self._hold(self._chosen)
        known, rows = finite(values), np.arange(len(state)).repeat(np.diff(matrix.indptr))
        moves = np.bincount(rows, matrix.data * (known[matrix.indices] - known[state[rows]]), len(state))
        return values, np.minimum.reduceat(reward + moves - ended * known[state], dynamics.offsets[:-1])


def _least_totals(dynamics: Dynamics, reward: Floats) -> tuple[Floats, Ints]:
    """The values, which may be infinite, and a policy. The start is an added state that ends at once."""
    n, matrix = dynamics.n_states, dynamics.matrix
    matrix = csr(matrix.data, matrix.indices, np.append(matrix.indptr, matrix.nnz), n + 1)
    ended, offsets = np.diff(matrix.indptr) == 0, np.append(dynamics.offsets, dynamics.n_pairs + 1)
    whole = Dynamics(matrix, offsets, 1.0 * ended)
    action = np.arange(whole.n_pairs) - offsets[whole.pair_state]
    pairs = Pairs(Names("state", range(n + 1)), Names("action", range(action.max() + 1)), whole.pair_state, action)
    mdp = object.__new__(MDP)
    structure = Structure(pairs, whole, ended[offsets[:-1]], None)
    mdp.__setstate__((structure, {"cost": np.append(reward, 0)}, {}, np.eye(1, n + 1, n)[0], None))
    lp = formulation_of(Total()).pose(ask(mdp))
    found = lp.pricing.optimise(lp.pricing.reward([1.0]), StoppingRule())
    return 0.0 - lp.reduction.lift_values(found.values)[:n], lp.reduction.lift_rule(found.rule).pairs[:n]
