"""`verify`, as users call it: it poses the question, has the proof checked, and words a refusal."""

from typing import TYPE_CHECKING, Any

from lpmdp.criteria import Criterion, criterion_for
from lpmdp.errors import ModelError, ProofError, UnsupportedError
from lpmdp.model import MDP
from lpmdp.model.uncertainty import Uncertainty
from lpmdp.proof.alignment import in_limits_order, in_models_order
from lpmdp.quantities import Limits, Objective
from lpmdp.question import Question, ask
from lpmdp.tolerances import DEFAULT, require_tolerance
from lpmdp.verify.check import check
from lpmdp.verify.proof import Proof, RobustProof
from lpmdp.verify.verdict import Certificate

if TYPE_CHECKING:
    from lpmdp.model.fleet import Fleet


def verify(
    mdp: "MDP | Fleet",
    criterion: Criterion,
    proof: Proof | RobustProof,
    *,
    maximize: Objective | None = None,
    minimize: Objective | None = None,
    limits: Limits | None = (),
    start: Any = None,
    uncertainty: Uncertainty | None = None,
    tolerance: float = DEFAULT,
    exact: bool = False,
) -> Certificate:
    """Checks a proof against a model and a question, as `solve` does, and solves nothing.

    It raises a `ProofError` unless the proof's policy meets the limits and is within ``tolerance`` of the optimum. For
    the proof of an `InfeasibleError`, both bounds are the worst possible: ``-inf``, or ``inf`` when minimising.

    Parameters
    ----------
    mdp
        A model, or a `Fleet` with the proof of its plan.
    proof
        ``solution.proof``, ``error.proof``, or what `read_proof` returns.
    maximize, minimize, limits, start, uncertainty, tolerance
        As for `solve`.
    exact
        Whether to compute in fractions, with each row of the model divided by its exact sum. The certificate's numbers
        are then fractions too.

    Examples
    --------
    >>> from lpmdp import Discounted, solve
    >>> mdp = MDP.from_pairs([[1.0], [1.0]], [0, 0], [0, 1], [1, 4])
    >>> verify(mdp, Discounted(0.5), solve(mdp, Discounted(0.5)).proof, exact=True).upper
    Fraction(8, 1)
    """
    if isinstance(mdp, MDP):
        question, criterion = ask(mdp, maximize, minimize, limits, start), criterion_for(mdp, criterion)
    else:
        from lpmdp.fleet_question import ask_fleet

        asked = ask_fleet(mdp, criterion, maximize, minimize, limits, start)
        mdp, question, criterion = mdp.union, asked.relaxed, asked.criterion
    require_tolerance(tolerance)
    for row in question.rows(criterion.periods):
        criterion.accept(mdp, row.quantity)
    if proof is None:
        raise ModelError("There is no proof. That only deterministic policies are infeasible is the solver's word.")
    uncertainty = mdp.uncertainty if uncertainty is None else uncertainty
    if isinstance(proof, RobustProof) or (isinstance(proof, Proof) and uncertainty is not None):
        return _for_a_set(question, criterion, proof, uncertainty, tolerance, exact)
    if not isinstance(proof, Proof):
        raise ModelError(f"Expected a proof, but got {type(proof).__name__}. Use solution.proof or read_proof(path).")
    if proof.claim not in ("optimal", "infeasible"):
        raise ProofError(
            "This proof has no bound on the optimum: with deterministic=True or added terms, the bound is the solver's "
            "own. Solve without them for an answer that can be verified."
        )
    aligned = in_limits_order(in_models_order(proof, mdp) or proof, question, criterion)
    verdict = check(question, criterion, aligned, tolerance, exact)
    if verdict.failure is not None:
        raise ProofError(
            f"The proof does not hold: {verdict.failure}. {_advice(question, criterion, aligned, tolerance, exact)}"
        )
    return verdict.certificate


def _for_a_set(
    question: Question,
    criterion: Criterion,
    proof: Proof | RobustProof,
    uncertainty: Uncertainty | None,
    tolerance: float,
    exact: bool,
) -> Certificate:
    from lpmdp.model.model_set import ModelSet
    from lpmdp.verify.robust import verdict_on

    if isinstance(proof, Proof):
        raise ProofError("This proof is for one model, not a set. Leave out `uncertainty`, and give mdp.nominal().")
    if uncertainty is None:
        raise ProofError("This proof is for a set of models. Give the same `uncertainty` as to solve.")
    if exact:
        raise UnsupportedError("A proof for a set of models is checked in float64 only. Leave out exact=True.")
    verdict = verdict_on(question, criterion, ModelSet(question.mdp, uncertainty), proof, tolerance)
    if verdict.failure is not None:
        raise ProofError(
            f"The proof does not hold: {verdict.failure}. Give the model, the set and the question that it was made "
            "for, in the same order, or solve again."
        )
    return verdict.certificate


def _advice(question: Question, criterion: Criterion, proof: Proof, tolerance: float, exact: bool) -> str:
    if exact and check(question, criterion, proof, tolerance).failure is None:
        return "It does hold in float64, which takes rounded rewards as they were meant. Leave out exact=True."
    if (origin := proof.origin) is not None:
        if in_models_order(proof, question.mdp) is None:
            sizes = f"{len(origin.states):,} states and {origin.pair_state.size:,} pairs"
            return f"It was made for a model with other states or actions: {sizes}. Give that model."
        if origin.question != (asked := question.describe(criterion)):
            made_for = "".join(filter(str.isprintable, origin.question[:1000]))
            return f"It was made to {made_for}, and you asked to {asked}. Ask the same question, or solve again."
    return "Give the model, the question and the tolerance that it was made for, or solve again."
