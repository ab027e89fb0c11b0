"""Runs a policy on the model, in many episodes at once."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from lpmdp.analysis.trajectories import MOST_STEPS, Stretch, Trajectories
from lpmdp.arrays import Floats, Ints, Mask, frozen
from lpmdp.criteria import Discount, checked_discount, require_metrics
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model import MDP
from lpmdp.model.rates import TIME
from lpmdp.model.stages import has_endings, stage_of, stages_of
from lpmdp.policy import Policy
from lpmdp.policy.forms import recognise
from lpmdp.policy.layers import Layers, flags_of, generator
from lpmdp.policy.rule import DecisionRule
from lpmdp.policy.sampling import Sampler
from lpmdp.quantities import label_mask
from lpmdp.question import require_model

_MOST_EPISODES = 20_000_000
_BLOCK = 1 << 18  # steps that are summed at once


def simulate(
    mdp: MDP,
    policy: Any,
    *,
    episodes: int,
    steps: int,
    start: Any = None,
    seed: Any = None,
    discount: Discount = 1.0,
    until: str | None = None,
) -> Trajectories:
    """Draws episodes of up to ``steps`` decisions. Their means estimate `evaluate` under ``Horizon(steps, discount)``.

    Parameters
    ----------
    policy
        In any form that `evaluate` takes.
    seed
        The same seed and arguments give the same episodes.
    discount
        One factor, or ``{metric: factor}`` as for `Horizon`. With rates, it is for each unit of time.
    until
        A label at which episodes also end, as under ``Total(until=...)``.

    Examples
    --------
    >>> from lpmdp import Discounted, gallery, probability, solve
    >>> grid = gallery.gridworld()
    >>> runs = simulate(grid, solve(grid, Discounted(0.95)).policy, episodes=1000, steps=200, seed=0, discount=0.95)
    >>> abs(runs.mean("reward") - 0.703) < 3 * runs.standard_error("reward"), runs.mean(probability("pit"))
    (True, 0.0)
    """
    require_model(mdp)
    for name, count, most in (("episodes", episodes, _MOST_EPISODES), ("steps", steps, 2**62)):
        if not isinstance(count, Integral) or not 1 <= count <= most:
            raise ModelError(f"{name} is {count!r}. Give a whole number from 1 to {most:,}.")
    require_metrics(mdp, discount := checked_discount(discount))
    if mdp.periods is not None and mdp.periods < steps:
        raise ModelError(
            f"The model's transitions are given for {mdp.periods} periods. Simulate at most that many steps."
        )
    episodes, steps = int(episodes), int(steps)
    policy = recognise(mdp, policy, steps)
    if policy.periods is not None and policy.periods < steps:
        raise ModelError(f"The policy makes {policy.periods} decisions, not {steps}. Simulate at most that many steps.")
    if not _may_end(mdp) and until is None:
        _check_size(episodes * steps)
    stops = np.zeros(mdp.n_states, bool) if until is None else label_mask(mdp, until) & ~mdp.terminal
    walk = _Walk(mdp, policy.layers, mdp.start_vector(start), stops, episodes, random := generator(seed))
    stretches = list(walk.run(steps))
    if mdp.continuous_time is not None:
        means = mdp.metrics[TIME]
        stretches = [stretch._replace(durations=random.exponential(means[stretch.pairs])) for stretch in stretches]
    ended = walk.arrived | (mdp.terminal | stops)[walk.last]
    return Trajectories(
        mdp, steps, discount, frozen(walk.lengths), frozen(ended), frozen(walk.last), stretches, walk.arrived
    )


class _Walk:
    """All episodes in step. Those that end drop out, and cost nothing more."""

    def __init__(
        self, mdp: MDP, layers: Layers[Policy], start: Floats, stops: Mask, episodes: int, random: np.random.Generator
    ):
        self._mdp, self._random, self._layers = mdp, random, layers
        self._periods = max(policy.periods or 1 for policy in layers.flat)
        self._rule = layers.flat[0].rule
        if len(layers.flat) > 1:
            rules = [policy.at(period).rule for policy in layers.flat for period in range(self._periods)]
            self._rule = DecisionRule.joined(rules, mdp.n_pairs)
        weights, owners = self._rule.weights, self._rule.owners
        self._choose = None
        if weights is not None and owners is not None:
            self._choose = Sampler(weights, np.flatnonzero(np.diff(owners, prepend=-1, append=-1)), random)
        self._by_outcome, self._stops = any(stage.outcomes.metrics for stage in stages_of(mdp)), stops
        self._enter(stage_of(mdp, 0))
        self.last: Ints = random.choice(mdp.n_states, episodes, p=start)
        self.lengths, self.arrived = np.zeros(episodes, np.int64), np.zeros(episodes, bool)

    def _enter(self, stage: MDP) -> None:
        """From now on, outcomes are drawn from this period's model."""
        outcomes = stage.outcomes
        # An ending arrives at a second copy of the states.
        self._next = (
            outcomes.next_state if outcomes.ends is None else outcomes.next_state + stage.n_states * outcomes.ends
        )
        self._stage, self._move = stage, Sampler(outcomes.probability, outcomes.offsets, self._random)

    def run(self, steps: int) -> Iterator[Stretch]:
        mdp, layers, n = self._mdp, self._layers, self._mdp.n_states
        alive, flags = np.flatnonzero(~self._stops[self.last]), flags_of(mdp, layers.events)
        state, taken = self.last[alive], 0
        layer = self._random.choice(len(layers.weights), len(alive), p=layers.weights) << len(layers.events)
        closing = np.concatenate([self._stops, np.ones(n, bool)])
        layered, mortal = len(layers.flat) > 1, _may_end(mdp) or self._stops.any()
        rows: list[Ints] = []
        drawn_rows: list[Ints] = []
        for step in range(steps):
            if not len(alive):
                return
            if (stage := stage_of(mdp, step)) is not self._stage:
                self._enter(stage)
            place = state + (layer * self._periods * n if layered else 0) + (step * n if self._periods > 1 else 0)
            pairs = self._rule.pairs.take(place if self._choose is None else self._choose(place))
            pairs = pairs % mdp.n_pairs if layered or self._periods > 1 else pairs
            rows.append(pairs)
            if layers.events:
                layer |= flags[state]
            resting = mdp.terminal.take(state) if mortal else None  # a terminal state pays, but is no decision
            if resting is None or not resting.any():
                drawn = self._move(pairs)
                state = self._next.take(drawn).astype(np.intp)
            else:
                drawn = np.full(len(pairs), -1)
                drawn[~resting] = self._move(pairs[~resting])
                state[~resting] = self._next.take(drawn[~resting])
            if self._by_outcome:
                drawn_rows.append(drawn)
            over = None if resting is None else resting | closing.take(state)
            leaving = over is not None and over.any()
            if leaving or step == steps - 1 or len(rows) * len(alive) >= _BLOCK:
                _check_size(taken := taken + len(rows) * len(alive))
                outcomes = np.array(drawn_rows, np.int32) if self._by_outcome else None
                yield Stretch(step + 1 - len(rows), alive, np.array(rows, np.int32), outcomes)
                rows, drawn_rows = [], []
            if leaving:
                assert over is not None and resting is not None
                gone, kept = alive[over], ~over
                self.arrived[gone], self.last[gone] = np.divmod(state[over], n)
                self.lengths[gone] = step + 1 - resting[over]
                alive, state, layer = alive[kept].astype(np.int32), state[kept], layer[kept]
        self.last[alive], self.lengths[alive] = state, steps


def _may_end(mdp: MDP) -> bool:
    return bool(mdp.terminal.any()) or has_endings(mdp)


def _check_size(steps: int) -> None:
    if steps > MOST_STEPS:
        raise UnsupportedError(
            f"The episodes take more than {MOST_STEPS:,} steps in all, which is too many to keep. "
            "Simulate fewer at a time, or get the exact means from evaluate."
        )
