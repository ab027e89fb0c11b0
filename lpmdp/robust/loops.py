"""Nature's undiscounted MDP where it can keep a run going for ever, solved by constraint generation.

A few rows for each state make an ordinary MDP, whose loops and infinite totals the solver for `Total` handles. Each
round adds the rows that are worst at its values, until none is worse than those that it has.
"""

from dataclasses import replace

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
from lpmdp.tolerances import TERMS

_ROUNDS = 200  # few are needed, so this is only a guard


class RestrictedNature:
    """Nature against one policy, with only the rows that have been found so far."""

    def __init__(self, played: Nature, rule: DecisionRule):
        self._played, self._rule, self._n = played, rule, played.step.n_states
        self._found: list[tuple[Ints, Rows, Dynamics, Floats]] = []
        self._add(np.ones(self._n, bool))

    def least(self) -> Floats:
        """The least values. Nature is left at them.

        States of infinite value all tie, so the rows that would make one of them finite are sought separately: those
        that surely lead out of these states, and those that close a loop which gains nothing.
        """
        values, before = self.solve(), np.zeros(self._n, bool)
        while (endless := values == np.inf).any() and (endless != before).any():
            self._add_exits(endless)
            size = np.abs(self._played.step.payments).max()
            self.solve(TERMS * size * endless, np.where(endless, size, np.inf))
            values, before = self.solve(), endless
        return values

    def solve(self, margin: Floats | float = 0.0, cap: Floats | float = np.inf) -> Floats:
        """The values if each step that is on no free loop also costs ``margin``, and nature may stop for ``cap``."""
        played, rule = self._played, self._rule
        for _ in range(_ROUNDS):
            values, lowest = self._restricted(margin, np.broadcast_to(cap, self._n))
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

    def _add_exits(self, states: Mask) -> None:
        """Gives these states the rows that are likeliest to lead out of them."""
        step = self._played.step
        leaving = Nature(replace(step.ending_at(~states), reward=np.where(states[step.state], 0.0, -1.0), pay=None))
        RestrictedNature(leaving, self._rule).solve()
        self._played.put(np.ones(len(leaving.rows), bool), leaving.held())
        self._add(states)

    def _hold(self, rounds: Ints) -> None:
        """Gives each state the rows that it had in that round."""
        step = self._played.step
        by_entry = step.sets.spread(rounds[step.state])
        for number, (_, rows, _, _) in enumerate(self._found):
            self._played.put(own := by_entry == number, Rows(rows.probabilities[own], rows.targets[own]))

    def _restricted(self, margin: Floats | float, cap: Floats) -> tuple[Floats, Floats]:
        """The values of the restricted MDP, and the least advantage of each state's rows at them, without a margin."""
        capped = np.flatnonzero(cap < np.inf)
        options = [
            (own, np.full(len(own), number), chain.matrix[own], reward[own])
            for number, (own, _, chain, reward) in enumerate(self._found)
        ]
        options.append((capped, 0 * capped, sp.csr_array((len(capped), self._n)), cap[capped]))
        states, numbers, matrices, rewards = zip(*options)
        order = np.argsort(state := np.concatenate(states), kind="stable")
        rounds, reward = np.concatenate(numbers)[order], np.concatenate(rewards)[order]
        matrix = sp.vstack(matrices, format="csr")[order]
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
