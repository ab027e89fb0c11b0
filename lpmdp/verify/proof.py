"""What a proof holds: plain arrays, none of which is trusted.

The objective is maximised throughout, so a minimised one is negated. Arrays are over the model's states or pairs, once
for each memory if the proof has one: copy ``m`` is for runs that have decided the events whose bits are in ``m``.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.pickling import Frozen
from lpmdp.quantities import Event


@dataclass(frozen=True, eq=False)
class Witness(Frozen):
    """A feasible point of the primal LP, which bounds from above what any policy collects of some reward.

    Attributes
    ----------
    values
        The bound in each state, or several parts whose exact sum it is. Nothing is claimed where it is not finite.
        If it is empty, `Values.values` is used.
    correction
        A small vector to add, which float64 could not hold in ``values``.
    bias
        Under `Average`, the relative values. It too may have several parts.
    ranks
        Orders of the states that show which pairs can be played for ever: see `lpmdp.verify.exclusion.recurrent`.
    cancelling
        Under ``Total(until=...)``, the pairs of loops whose rewards cancel.
    """

    values: Floats = field(default_factory=lambda: np.zeros(0))
    correction: Floats | None = None
    bias: Floats | None = None
    ranks: tuple[Ints, ...] = ()
    cancelling: Mask | None = None


@dataclass(frozen=True, eq=False)
class Values(Frozen):
    """What a policy is claimed to collect from each state, with witnesses for the reward and for its negative.

    ``size`` is a witness for minus the reward's absolute value, if a tolerance needs the size of the total's terms.
    """

    values: Floats
    above: Witness = Witness()
    below: Witness = Witness()
    size: Witness | None = None


@dataclass(frozen=True, eq=False)
class Component(Frozen):
    """A policy that is drawn at the start with probability ``weight``.

    Attributes
    ----------
    pairs, probabilities
        The pairs that it plays, in ascending order and numbered on through the periods, and their probabilities if it
        randomises.
    totals
        Its values for the objective, for each limit, and for both parts of each ratio. `Horizon` needs none.
    arrival
        Under ``Total(until=...)``, its distance from the label, or -1 where it is not claimed to be sure to arrive.
    """

    weight: float
    pairs: Ints
    probabilities: Floats | None = None
    totals: tuple[Values, ...] = ()
    arrival: Ints | None = None


@dataclass(frozen=True, eq=False)
class TightLimit(Frozen):
    """A limit's row, read as a ceiling on ``side`` times its terms, that leaves no room.

    Either it needs the ``least`` cost at every step, as ``expected("risk") <= 0`` does. Or it needs a payoff surely, as
    ``probability("goal") >= 1`` does, and that payoff is still to come in the states ``pending``.
    """

    row: int
    side: int
    least: float = 0.0
    pending: Mask | None = None


@dataclass(frozen=True, eq=False)
class Lost(Frozen):
    """The states from which every policy breaks a limit, misses ``until`` or has an infinitely bad total.

    Attributes
    ----------
    order
        Each such state's place in the induction that shows it, and -1 for the other states.
    ranks, potential
        Show that no policy can afford to stay among them. A loop whose rewards ``r`` have both signs
        loses if ``r + P h - h`` is negative for the potential ``h``.
    """

    order: Ints
    ranks: tuple[Ints, ...] = ()
    potential: Floats | None = None


@dataclass(frozen=True, eq=False)
class Origin(Frozen):
    """What a proof was made for, as text. It serves to reorder the arrays and to word messages, not to check."""

    question: str
    states: tuple[str, ...]
    actions: tuple[str, ...]
    pair_state: Ints
    pair_action: Ints
    limit_rows: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Proof(Frozen):
    """All that `lpmdp.verify` needs to check an answer, or that there is none, and nothing of the solver.

    Attributes
    ----------
    claim
        That ``policy`` is ``"optimal"``, or only ``"feasible"``, or that the limits are ``"infeasible"``.
    memory
        The events that each get a bit of memory.
    settled
        For each other event: a set of the model's states that holds all those that may follow its decision.
    policy
        A mixture. Under `Horizon` without limits it may be left empty, for the greedy policy of the checker's own pass.
    prices
        The multiplier of each limit's row.
    bound
        The witness for the objective less the limits at their prices. `Horizon` needs none. Nor does
        `Discounted` without limits, if the Bellman residual of the policy's values is small enough.
    tight, lost
        What the graph excludes.
    level
        If the objective is a ratio, a bound on it. ``bound`` and ``prices`` are then for its excess over that level.
    """

    claim: Literal["optimal", "feasible", "infeasible"]
    memory: tuple[Event, ...] = ()
    settled: tuple[tuple[Event, Mask], ...] = ()
    policy: tuple[Component, ...] = ()
    prices: Floats | None = None
    bound: Witness | None = None
    tight: tuple[TightLimit, ...] = ()
    lost: Lost | None = None
    origin: Origin | None = None
    level: float | None = None

    def __repr__(self) -> str:
        return f"<Proof that {'the question is' if self.claim == 'infeasible' else 'a policy is'} {self.claim}>"


@dataclass(frozen=True, eq=False)
class Guarantee(Frozen):
    """What a policy is claimed to be sure of from each of the model's states, whatever nature does.

    ``witness`` is a little below that, over all memories. `Horizon` needs none. ``thresholds`` has a multiplier for
    each pair that the policy plays: see `lpmdp.verify.guarantees`.
    """

    values: Floats
    thresholds: Floats
    witness: Floats | None = None


@dataclass(frozen=True, eq=False)
class Member(Frozen):
    """One model of a set: some choices of all its rows, and which of them each period has."""

    probabilities: tuple[Floats, ...]
    targets: tuple[Ints, ...]
    order: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class RobustProof(Frozen):
    """All that `lpmdp.verify` needs to check an answer for a set of models, or that there is none.

    Attributes
    ----------
    member, on_member
        A model of the set, and the proof of its own optimum or that it has no policy.
    guarantees
        For the objective, and for each row of the limits as a floor.
    """

    member: Member
    on_member: Proof
    memory: tuple[Event, ...] = ()
    policy: Component | None = None
    guarantees: tuple[Guarantee, ...] = ()

    @property
    def claim(self) -> str:
        return self.on_member.claim

    def __repr__(self) -> str:
        return f"<Proof for a set of models, that {'no policy will do' if self.policy is None else 'a policy is safe'}>"
