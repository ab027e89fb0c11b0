"""A certified answer that stays spread over the ranks."""

import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from lpmdp import solution
from lpmdp.arrays import Floats, Ints, frozen
from lpmdp.criteria import Criterion
from lpmdp.distributed.files import save
from lpmdp.distributed.model import Model
from lpmdp.distributed.world import world
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model import MDP
from lpmdp.policy import Policy
from lpmdp.policy.tables import laid_out
from lpmdp.quantities import EachPeriod, Quantity, as_quantity
from lpmdp.solution.page import Page, counted, figure
from lpmdp.solution.summary import limits_section


@dataclass(frozen=True, eq=False, repr=False)
class Part:
    """The answer for a range of states. Under `Horizon`, the arrays of floats gain a leading period axis.

    Attributes
    ----------
    values
        For each of ``states``: the optimum, or with limits the policy's own value.
    pair_state, pair_action
        The state and the action of each pair, in order.
    pair_probabilities, pair_occupancy
        For each pair: how likely the policy is to play it, and its discounted visits, if they were asked for.
    """

    states: range
    n_actions: int
    values: Floats
    pair_state: Ints
    pair_action: Ints
    pair_probabilities: Floats
    pair_occupancy: Floats | None

    @property
    def probabilities(self) -> Floats:
        """``(S, A)``: the probability of each action in each of ``states``."""
        return self._table(self.pair_probabilities, "pair_probabilities")

    @property
    def occupancy(self) -> Floats:
        """``(S, A)``: the discounted visits to each of ``states`` with each action."""
        if self.pair_occupancy is None:
            raise UnsupportedError("The occupancy was not asked for. Solve again without occupancy=False.")
        return self._table(self.pair_occupancy, "pair_occupancy")

    def __repr__(self) -> str:
        return f"<Part of a solution for the states in {self.states}>"

    def _table(self, per_pair: Floats, twin: str) -> Floats:
        shape = len(self.states), self.n_actions
        return laid_out(shape, self.pair_state - self.states.start, self.pair_action, per_pair, 0.0, twin)


_ARRAYS = [field.name for field in fields(Part)[2:]]


class Solution:
    """An optimal policy with its proof. Attributes may be read by one rank alone, but all must call each method.

    Attributes
    ----------
    objective, certificate, limits, method, stats
        As on one machine, and the same on every rank. A limit has no ``price_range``.
    part
        The values, policy and occupancy of this rank's states.
    """

    def __init__(self, model: Model, criterion: Criterion, own: solution.Solution | None, occupancy: bool):
        self.model, self.criterion, self._own = model, criterion, own
        part = world().in_step("evaluating the policy", own, lambda own: _part(model, own, occupancy))
        self.part = part or _no_part(model, criterion.periods, occupancy)
        facts = own and (
            own.objective,
            own.certificate,
            {name: replace(limit, _ranging=None) for name, limit in own.limits.items()},
            own.method,
            own.stats,
            _describe(model, own),
        )
        self.objective, self.certificate, self.limits, self.method, self.stats, self._text = _first("its answer", facts)

    def measure(self, quantity: Quantity | EachPeriod | str) -> Any:
        """What the policy collects of an expected quantity from the start."""
        own, inner = self._own, quantity.quantity if isinstance(quantity, EachPeriod) else quantity
        world().each("measure()", lambda: require_expected(own.mdp, own.criterion, as_quantity(inner)) if own else None)
        world().agree("the quantity", repr(quantity))
        return _first("its measure", world().in_step("measuring", own, lambda own: own.measure(quantity)))

    def gather(self, root: int = 0) -> Part | None:
        """The answer for all states on the rank ``root``, which must have room for it, and ``None`` on the others."""
        ranks = world()
        ranks.share("gather()", None)
        ranks.agree("the root", root)
        if root not in range(ranks.size):
            raise ModelError(f"The root is {root!r}. Give a rank from 0 to {ranks.size - 1}.")

        def joined(array: Any) -> Any:
            parts = ranks.collect(array, root)
            return None if ranks.rank != root or parts[0] is None else frozen(np.concatenate(parts, axis=-1))

        arrays = ranks.in_step("gathering", self.part, lambda part: [joined(getattr(part, name)) for name in _ARRAYS])
        return (
            Part(range(self.model.n_states), self.model.n_actions, *arrays) if arrays and ranks.rank == root else None
        )

    def write(self, folder: str | os.PathLike[str]) -> Path | None:
        """Saves each rank's `part` for ``numpy.load``, in a new or empty folder. Returns its file, if it has states.

        A file is named for its first state, so that sorting the names puts the blocks in order.
        """
        part, digits = self.part, len(str(self.model.n_states))
        path = Path(folder).expanduser() / f"states-{part.states.start:0{digits}}.npz"
        arrays = {name: array for name in _ARRAYS if (array := getattr(part, name)) is not None}
        extent = part.states.start, part.states.stop
        world().each("write()", lambda: _make_room(path.parent))
        world().each("writing", lambda: save(path, states=extent, **arrays) if part.states else None)
        return path if part.states else None

    def __str__(self) -> str:
        return str(self._text)

    __repr__ = __str__


def require_expected(mdp: MDP, criterion: Criterion, quantity: Quantity) -> None:
    """Raises unless the quantity can be computed on a distributed model."""
    criterion.accept(mdp, quantity)
    for event in quantity.events:
        raise UnsupportedError(
            f"{event} needs a search through the whole model, which no rank holds. If the episode may end there, make "
            f"{event.label!r} terminal and use expected({event.label!r}); otherwise use lpmdp.solve on one machine."
        )
    quantity.per_pair(mdp)


def _first(what: str, item: Any) -> Any:
    """The item of the first rank that has states."""
    return next(item for item in world().share(f"sharing {what}", item) if item is not None)


def _part(model: Model, own: solution.Solution, occupancy: bool) -> Part:
    assert isinstance(own.policy, Policy)
    pairs = frozen(own.mdp.pair_state + np.int64(model.states.start)), own.mdp.pair_action
    flow = own.pair_occupancy if occupancy else None
    return Part(model.states, model.n_actions, own.values, *pairs, own.policy.pair_probabilities, flow)


def _no_part(model: Model, periods: int | None, occupancy: bool) -> Part:
    values, by_pair = (np.zeros(0 if periods is None else (periods + more, 0)) for more in (1, 0))
    pairs = np.zeros(0, np.int64), np.zeros(0, np.int32)
    return Part(model.states, model.n_actions, values, *pairs, by_pair, by_pair if occupancy else None)


def _describe(model: Model, own: solution.Solution) -> str:
    head = [
        f"{own.goal} under {own.criterion}, for {counted(model.n_states, 'state')} on {counted(model.ranks, 'rank')}",
        f"Objective: {figure(own.objective)}",
    ]
    proof = f"Certified by duality: no policy is better by more than {own.certificate.gap:.2g}."
    return Page([head, limits_section(own.question, own.limits), [proof]]).text()


def _make_room(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ModelError(f"Cannot make the folder {folder}: {error.strerror}. Choose another.") from None
    for old in folder.glob("states-*.npz"):
        raise ModelError(f"{folder} already holds {old.name}, which could be mistaken for a new block. Choose another.")
