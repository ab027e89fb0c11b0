"""A certified answer."""

from collections.abc import Hashable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmdp.arrays import Floats, frozen
from lpmdp.certify import Candidate
from lpmdp.criteria import Average, Criterion
from lpmdp.dp.visits import Unmeasurable
from lpmdp.errors import ProofError, UnsupportedError
from lpmdp.evaluation import Evaluation
from lpmdp.formulations import formulation_of
from lpmdp.model import MDP
from lpmdp.pickling import Picklable, ReadOnlyMapping
from lpmdp.policy import AnyPolicy
from lpmdp.policy.columns import named_frame
from lpmdp.policy.tables import by_state_and_action
from lpmdp.proof.alignment import with_origin
from lpmdp.proof.policies import policy_of
from lpmdp.quantities import EachPeriod, Objective, Quantity
from lpmdp.question import Question
from lpmdp.reductions.product import constant_term
from lpmdp.solution import summary
from lpmdp.solution.page import Page
from lpmdp.solution.parts import LimitResult, Stats
from lpmdp.solution.plain_data import jsonable, jsonable_columns
from lpmdp.solution.reach import unreached_labels
from lpmdp.tolerances import LIMIT, TERMS
from lpmdp.verify.proof import Proof
from lpmdp.verify.verdict import Certificate, Verdict

_WIDEST_TIE = 1e-6
"""Q-values that differ by more than this share never tie. The certificate's error is that of the worst state, and would
otherwise make every action optimal in a state whose values are far smaller."""

if TYPE_CHECKING:  # the solvers for limits load only when they are needed
    from lpmdp.methods.whole_lp import LinearProgram
    from lpmdp.solution.prices import Prices


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Picklable):
    """An optimal policy, with the proof that it is one. It exists only if that proof was checked.

    Arrays are read-only, follow ``mdp.states`` and ``mdp.actions``, and are built on first use. Under `Horizon` they
    gain a leading period axis.

    Attributes
    ----------
    method, stats, lp
        What ran. For the LP methods, ``lp`` holds HiGHS's unrepaired numbers.
    randomised
        With ``deterministic=True``, the solution without that restriction, if there is one.
    """

    question: Question
    criterion: Criterion
    _verdict: Verdict
    method: str
    stats: Stats
    lp: "LinearProgram | None" = None
    randomised: "Solution | None" = None
    _candidate: Candidate | None = None
    """The arrays that the method proposed, from which prices and finer bounds are found on demand."""
    _solver_prices: Floats | None = None
    _goal: str | None = None
    _excess: "Solution | None" = None
    """If the objective is a ratio, the solution for its excess that proves the bound."""

    def __post_init__(self) -> None:
        if self._verdict.failure is not None:
            raise ProofError(f"A solution needs a proof that holds, but {self._verdict.failure}.")

    @property
    def mdp(self) -> MDP:
        return self.question.mdp

    @property
    def start(self) -> Floats:
        return self.question.start

    @property
    def goal(self) -> str:
        """The objective in words."""
        return self._goal or f"{'Maximize' if self.question.sign > 0 else 'Minimize'} {self.question.stated_objective}"

    @property
    def objective(self) -> float:
        """What the policy earns from the start."""
        return self._verdict.objective

    @property
    def certificate(self) -> Certificate:
        """The proven bound on the optimum, and the errors."""
        return self._verdict.certificate

    @cached_property
    def proof(self) -> Proof:
        """The arrays from which `lpmdp.verify` finds the certificate again. `write_result` stores them as ``.npz``."""
        return with_origin(self._verdict.proof, self.question, self.criterion)

    @cached_property
    def policy(self) -> AnyPolicy:
        """What to do in every state."""
        return policy_of(self._verdict.proof, self.mdp, self.criterion.periods)

    @cached_property
    def evaluation(self) -> Evaluation:
        """The policy, evaluated on the model."""
        return Evaluation(self.mdp, self.policy, self.criterion, self.start)

    def measure(self, quantity: Objective | EachPeriod) -> Any:
        """What the policy collects of any quantity from the start."""
        return self.evaluation.measure(quantity)

    def range(self, quantity: Objective | EachPeriod) -> tuple[Any, Any]:
        """With ``uncertainty``: the least and the greatest that the policy collects of a quantity, over the set."""
        return self.evaluation.range(quantity)

    @property
    def cost_of_determinism(self) -> float | None:
        """With ``deterministic=True``, how much better the objective is if a policy may randomise and remember."""
        if self.randomised is None:
            return None
        return max(self.question.sign * (self.randomised.objective - self.objective), 0.0)

    @cached_property
    def values(self) -> Floats:
        """The optimum from every state, or with limits the policy's own value. Under `Average`, the gain."""
        values = self._verdict.values[..., : self.mdp.n_states]
        if self.question.ratio:
            return frozen(self.question.sign * values + 0.0)
        constant = constant_term(self.mdp, self.question.objective)
        if self.question.sign < 0:
            return frozen(constant - values)
        return frozen(values + constant if self.question.objective.events or constant else values)

    @cached_property
    def lagrangian_values(self) -> Floats:
        """The primal LP's variables: the optimum from each state if every limit were paid for at its price."""
        if self.certificate.kind == "solver":
            raise UnsupportedError("Only the plain LP has these. Use values, or randomised.lagrangian_values.")
        if self._excess is not None:
            return self._excess.lagrangian_values
        return self.values if self._prices is None else frozen(self._prices.values())

    @cached_property
    def bias(self) -> Floats:
        """Under `Average`, how much better than its gain the policy does in total from each state."""
        return self.evaluation.bias_of(self._linear_objective)

    @cached_property
    def pair_q(self) -> Floats:
        """`q` for each of ``mdp.pairs``."""
        mdp, objective, sign = self.mdp, self._linear_objective, self.question.sign
        if not self._optimal_everywhere or isinstance(self.criterion, Average):
            if not self.question.ratio and (unproven := np.isnan(self.values)).any():
                return frozen(self.evaluation.pair_q_or_nan(objective, unproven))
            return self.evaluation.pair_q_of(objective)
        formulation = formulation_of(self.criterion)
        product = formulation.product(self.question)
        q = formulation.q(product, objective, sign * self._verdict.values, None)
        if self.criterion.ends(mdp) is not None:  # a pair that may end the episode short of its goal is not allowed
            q = np.where(product.ending_elsewhere, -sign * np.inf, q)
        constant = np.broadcast_to(constant_term(mdp, objective), mdp.n_states)
        return frozen(q[..., : mdp.n_pairs] + constant[mdp.pair_state])

    @cached_property
    def q(self) -> Floats:
        """``(S, A)``: the objective if each action is played once and the policy afterwards.

        A missing action has the worst possible value: ``-inf``, or ``inf`` when minimising.
        """
        return by_state_and_action(self.mdp, self.pair_q, -self.question.sign * np.inf, "pair_q")

    @cached_property
    def pair_priced_q(self) -> Floats:
        """`priced_q` for each of ``mdp.pairs``."""
        if self._excess is not None:
            return self._excess.pair_priced_q
        if self.certificate.kind != "duality" or (self.question.limits and self._prices is None):
            raise UnsupportedError("Only the plain LP has the prices that this needs. Use q, or randomised.priced_q.")
        return self.pair_q if self._prices is None else frozen(self.question.sign * self._prices.pair_q() + 0.0)

    @cached_property
    def priced_q(self) -> Floats:
        """``(S, A)``: Q for the objective with every limit paid for at its price. It ranks actions, as `q` does not.

        The actions that the policy mixes tie, and the best in each state has the `lagrangian_values`.
        """
        return by_state_and_action(self.mdp, self.pair_priced_q, -self.question.sign * np.inf, "pair_priced_q")

    @property
    def occupancy(self) -> Floats:
        """``(S, A)``: the dual LP's variables for the start. Discounted visits, visits, or shares of time."""
        return self.evaluation.occupancy

    @property
    def pair_occupancy(self) -> Floats:
        """`occupancy` for each of ``mdp.pairs``."""
        return self.evaluation.pair_occupancy

    @property
    def occupancy_error(self) -> float:
        """A proven bound on the errors of `occupancy`, summed over all of its entries."""
        return self.evaluation.occupancy_error

    def optimal_actions(self, state: Hashable, period: int = 0) -> list[Any]:
        """All the actions that are best in a state, to within what the certificate can tell apart."""
        if self._excess is not None and not self.question.limits:
            raise UnsupportedError("A ratio is optimal from the start only. Use policy[state], or compare the q there.")
        if not self._optimal_everywhere:
            raise UnsupportedError("With limits no action is best on its own: the mix matters. Use policy[state].")
        mdp, index = self.mdp, self.mdp.state_index(state)
        pairs = slice(*mdp.dynamics.offsets[index : index + 2])
        q = self.question.sign * (self.pair_q if self.pair_q.ndim == 1 else self.pair_q[period])[pairs]
        best = np.nanmax(q, initial=-np.inf)
        allowed_error = 0.0
        if np.isfinite(best):
            values = self.values if self.values.ndim == 1 else self.values[period]
            size = abs(best) + abs(values[index])
            allowed_error = TERMS * size + min(2 * self.certificate.value_error, _WIDEST_TIE * size)
        return [mdp.actions[action] for action in mdp.pair_action[pairs][q >= best - allowed_error]]

    @cached_property
    def limits(self) -> Mapping[str, LimitResult]:
        """Each limit's use, slack and price, by name."""
        results = {}
        names = np.array([row.name for row in self.question.rows(self.criterion.periods)[1:]], object)
        prices, denominators = (self._excess or self)._row_prices, self._verdict.denominators
        for name, limit in self.question.limits.items():
            value = self._verdict.usage[name]
            bound = np.broadcast_to(limit.stated_bound, np.shape(value))
            slack = {"<=": bound - value, ">=": value - bound, "==": 0.0 * bound}[limit.relation]
            slack = np.where(slack > LIMIT * np.abs(bound), slack, 0.0)
            used, bounded, spare = [
                frozen(np.array(x)) if limit.each_period else float(x) for x in (value, bound, slack)
            ]
            price = ranging = None
            if prices is not None:
                unit = denominators.get(name, 1) / denominators.get(None, 1)  # of a ratio's excess
                price = self.question.sign * unit * prices[names == name] + 0.0
                price = frozen(price) if limit.each_period else float(price[0])
                if self._prices is not None and not limit.ratio:
                    ranging = partial(self._prices.ranges, np.flatnonzero(names == name), bounded)
            results[name] = LimitResult(limit.relation, used, bounded, spare, price, ranging)
        return ReadOnlyMapping(results)

    def sensitivity(self, other: MDP) -> float:
        """The derivative of the optimum as the model moves in a straight line toward ``other``, per whole step.

        ``other`` has the same states and pairs, and other transitions or metrics. No model is solved. Where it can
        tell that the optimum jumps or has a kink, this raises an `UnsupportedError`.

        Examples
        --------
        >>> import lpmdp
        >>> coin = MDP.from_pairs([[0.5, 0.5], [0, 1]], [0, 1], [0, 0], [1, 0], start=0, terminal=1)
        >>> round(lpmdp.solve(coin, lpmdp.Total()).sensitivity(coin.replace(transitions=[[0.6, 0.4], [0, 1]])), 9)
        0.4
        """
        from lpmdp.solution.perturbation import Dual
        from lpmdp.solution.sensitivity import derivative

        linear = self._excess or self
        if self.certificate.kind != "duality" or (self.question.limits and linear._prices is None):
            raise UnsupportedError("Only the plain LP has the prices that this needs. Use solve without deterministic.")
        binding = np.array([slack == 0 for limit in self.limits.values() for slack in np.ravel(limit.slack)], bool)
        denominator = self._verdict.denominators.get(None, 1)
        prices, gap = linear._prices, self.certificate.gap * denominator
        dual = Dual(linear._verdict.values, np.zeros(0), binding, gap) if prices is None else prices.dual(binding, gap)
        slope = derivative(linear.question, self.criterion, self.policy, dual, other)
        return float(self.question.sign * slope / denominator) + 0.0

    def to_frame(self) -> Any:
        """A DataFrame with a row for each state-action pair: its ``probability``, ``occupancy``, ``q`` and ``value``.

        Under `Horizon` it also has a ``period``, and a policy that remembers or mixes has columns for that in place
        of ``q`` and ``value``. `evaluate` takes the table back as a policy.
        """
        return named_frame(self.mdp, self.evaluation.frame_columns(self._value_columns))

    def to_dict(self, policy: bool = True) -> dict[str, Any]:
        """The answer as plain data that is valid JSON. ``policy=False`` leaves out the rows of `to_frame`."""
        fields, stats = ("relation", "bound", "value", "slack", "price"), self.stats
        record: dict[str, Any] = jsonable(
            {
                "objective": self.objective,
                "maximize" if self.question.sign > 0 else "minimize": str(self.question.stated_objective),
                "criterion": str(self.criterion),
                "limits": {name: {f: getattr(limit, f) for f in fields} for name, limit in self.limits.items()},
                "certificate": asdict(self.certificate),
                "method": self.method,
                "stats": {"seconds": stats.seconds, "iterations": stats.iterations, "repairs": stats.repairs},
            }
        )
        if self.cost_of_determinism is not None:
            record["cost_of_determinism"] = jsonable(self.cost_of_determinism)
        if policy:
            record["policy"] = jsonable_columns(self.mdp, self.evaluation.frame_columns(self._value_columns))
        return record

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"criterion": self.criterion.tabulated(self.mdp)}

    def __str__(self) -> str:
        return self._page().text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self._page().html()

    def _page(self) -> Page:
        """The objective and its start, the limits, the policy with where it spends its time, and the certificate."""
        question = self.question
        head = summary.heading(self.goal, self.criterion, self.objective, question)
        if self.randomised is not None and self.randomised is not self:
            head.append(summary.determinism_line(self.cost_of_determinism or 0.0, self.randomised.objective))
        limits = [*summary.limits_section(question, self.limits), *unreached_labels(question, self.criterion)]
        policy = summary.policy_section(self.evaluation, self.values, self.question.ratio is not None)
        proof = summary.certificate_section(question, self.certificate, self.method, self.stats.repairs)
        return Page([head, limits, policy, proof])

    def _value_columns(self) -> tuple[Floats, dict[str, Floats]]:
        """For `to_frame`: the Q-values, and the arrays by state under their headings."""
        if not isinstance(self.criterion, Average):
            return self.pair_q, {"value": self.values}
        try:
            return self.pair_q, {"value": self.values, "bias": self.bias}
        except Unmeasurable:  # the bias rests on the shares of time, and the policy is of use without it
            return np.full(self.mdp.n_pairs, np.nan), {"value": self.values, "bias": np.nan * self.values}

    @cached_property
    def _prices(self) -> "Prices | None":
        if self._candidate is None or not self.question.limits:
            return None
        from lpmdp.solution.prices import Prices

        return Prices(self.question, self.criterion, self._candidate, self._verdict)

    @property
    def _row_prices(self) -> Floats | None:
        return self._solver_prices if self._prices is None else self._prices.by_row

    @property
    def _linear_objective(self) -> Quantity:
        """The objective, or for a ratio its excess over the optimum, which ranks actions as the ratio does."""
        ratio = self.question.ratio
        return ratio.excess(self.objective) if ratio else self.question.objective

    @property
    def _optimal_everywhere(self) -> bool:
        return not self.question.limits and not self.question.ratio and self.certificate.kind == "duality"
