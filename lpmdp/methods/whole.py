"""The two LP methods: HiGHS solves the whole LP, and whatever it gets wrong is repaired."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from lpmdp.arrays import Floats, frozen
from lpmdp.certify import Candidate
from lpmdp.criteria.base import Plan, Process
from lpmdp.dp.proper import Loop
from lpmdp.dp.search import Search
from lpmdp.errors import UnsupportedError
from lpmdp.lp.whole import Scaled, Start
from lpmdp.methods.blending import from_flow
from lpmdp.methods.columns import by_columns
from lpmdp.methods.dynamic import by_dynamic_programming
from lpmdp.pickling import Picklable
from lpmdp.policy.rule import Rule
from lpmdp.policy.tables import by_state_and_action
from lpmdp.question import Question
from lpmdp.tolerances import AGREEMENT, TERMS

_MOST_ENTRIES = 2 * 10**8  # CVXPY and HiGHS each keep several copies


class LinearProgram(Picklable):
    """One run of HiGHS on a whole LP, with its numbers as they came: unchecked and unrepaired.

    They are NaN unless ``status`` is ``"Optimal"``.

    Attributes
    ----------
    form
        ``"primal"`` or ``"dual"``.
    status, iterations
        HiGHS's verdict, and its count of pivots or interior-point steps.
    """

    def __init__(self, question: Question, process: Process, form: str, warm_start: bool):
        if (process.periods or 1) * process.space.dynamics.matrix.nnz > _MOST_ENTRIES:
            raise UnsupportedError(f"The LP would have over {_MOST_ENTRIES:,} entries. method='auto' never builds it.")
        self.form, self.status, self.iterations = form, "Not run", 0
        self._question, self._process, self._warm_start = question, process, warm_start

    @property
    def objective(self) -> float:
        """The LP's objective from the start."""
        process, answer = self._process, self._answer
        levels = np.array([row.bound for row in process.rows[1:]]) - process.constants[1:]
        total = (process.start * answer.values[: len(process.start)]).sum() + answer.prices @ levels
        return float(self._question.sign * (total + process.constants[0]))

    @cached_property
    def values(self) -> Floats:
        """The primal LP's variables. With limits, they are of the price-adjusted reward."""
        values = self._answer.values[: len(self._process.start)]
        return frozen(priced_values(self._question, self._process, values, self._answer.prices))

    @cached_property
    def pair_occupancy(self) -> Floats:
        """The dual LP's variables. If the LP had to weight every state, HiGHS solves it again for the start alone."""
        process, answer = self._process, self._answer
        if self._weights is not process.start and self.status == "Optimal":
            start = Start(process.basis(rule_of(process, answer.flow)), np.zeros(0, bool))
            answer = Scaled.of(process, process.start).solve(self.form, start)
        flow = (process.unfold_flow(answer.flow[: len(process.owner)]).T * process.fading).T
        return frozen(process.space.merged(flow))

    @property
    def occupancy(self) -> Floats:
        """`pair_occupancy` by state and action."""
        return by_state_and_action(self._question.mdp, self.pair_occupancy, 0.0, "lp.pair_occupancy")

    def __repr__(self) -> str:
        return f"<{self.form} LP: {self.status}, objective {self.objective:.10g}, {self.iterations:,} iterations>"

    def candidates(self, search: Search, guess: Plan | None) -> Iterator[Candidate]:
        """HiGHS's answer, and then what stands in for it if that fails."""
        process, limited = self._process, len(self._process.rows) > 1
        exact = replace(search, method="auto", tolerance=0.0, final=False)
        others = by_columns(process, search.tolerance) if limited else by_dynamic_programming(process, exact, guess)
        warm = next(others, None) if self._warm_start else None
        start = None
        if warm is not None and (rule := warm.rule if limited else warm.plan.rule) is not None:
            start = Start(process.basis(rule), warm.prices != 0)
        self._answer = answer = Scaled.of(process, self._weights).solve(self.form, start)
        self.status, self.iterations = answer.status, answer.iterations
        if answer.status == "Optimal":
            with suppress(Loop):
                yield self._with_limits(exact, warm) if limited else self._without_limits(exact)
            repair = "HiGHS's optimum failed its check on the model"
        else:
            flow, values, prices = (np.full_like(array, np.nan) for array in answer[1:4])
            self._answer = answer._replace(flow=flow, values=values, prices=prices)
            repair = f"HiGHS ended with the status {answer.status!r}"
        repair += f", so {'column generation' if limited else 'policy iteration'} gave the answer"
        for candidate in chain([] if warm is None else [warm], others):
            yield candidate._replace(repair=repair)

    @cached_property
    def _weights(self) -> Floats:
        """Values are arbitrary where no flow goes, so without limits every state gets some."""
        start = self._process.start
        return start if len(self._process.rows) > 1 or start.min() > 1e-3 * start.max() else np.ones(len(start))

    def _without_limits(self, search: Search) -> Candidate:
        process, n = self._process, len(self._process.start)
        values, bias = self._answer.values[:n], self._answer.values[n:]
        guess = Plan(Rule(rule_of(process, self._answer.flow).likeliest()), values, bias if len(bias) else None)
        plan = process.optimise(process.reward([1.0]), replace(search, final=True), guess)
        sizes = np.abs(plan.values)
        wrong = np.flatnonzero(
            np.abs(values - plan.values)
            > AGREEMENT * sizes + TERMS * np.quantile(sizes[sizes > 0].tolist() or 1, 0.5, method="lower")
        )
        repair = f"HiGHS's values were wrong in {process.name(wrong)}, and policy iteration corrected them"
        return Candidate(plan, repair=repair if len(wrong) else None)

    def _with_limits(self, search: Search, warm: Candidate | None) -> Candidate:
        process, answer = self._process, self._answer
        prices = np.where(answer.prices * [row.side for row in process.rows[1:]] < 0, 0.0, answer.prices)
        plan = process.optimise(process.reward([1.0, *-prices]), search, None if warm is None else warm.plan)
        rule = rule_of(process, answer.flow, plan.rule)
        return Candidate(plan, prices, process.policy(rule), rule)


def rule_of(process: Process, flows: Floats, otherwise: Rule | None = None) -> Rule:
    """The policy that a solver's flows describe. Under an average, passing flow counts where there is no other."""
    owner = process.owner
    flow, *passing = np.maximum(flows, 0).reshape(-1, len(owner))
    for layer in passing:
        flow = np.where(np.bincount(owner, flow)[owner] > 0, flow, layer)
    otherwise = otherwise or Rule(np.flatnonzero(np.diff(owner, prepend=-1)))
    return from_flow(process, np.arange(len(owner)), flow, otherwise)


def priced_values(question: Question, process: Process, values: Floats, prices: Floats) -> Floats:
    """The process's values of the price-adjusted reward, over the model's states and in the user's sense."""
    weights = [1.0, *-prices]
    heads = sum(weight * process.space.head_start(row.quantity) for weight, row in zip(weights, process.rows))
    own: Floats = process.unfold(values, weights)[..., : question.mdp.n_states] + heads
    return own if question.sign > 0 else 0.0 - own
