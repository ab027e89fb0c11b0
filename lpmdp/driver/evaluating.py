"""Evaluates a policy that the user brings."""

from typing import Any

from lpmdp.criteria import Average, Criterion, criterion_for
from lpmdp.evaluation import Evaluation
from lpmdp.model import MDP
from lpmdp.model.uncertainty import Uncertainty
from lpmdp.policy.forms import as_policy
from lpmdp.question import require_model


def evaluate(
    mdp: MDP, policy: Any, criterion: Criterion, *, start: Any = None, uncertainty: Uncertainty | None = None
) -> Evaluation:
    """What a policy earns: any quantity from the start or from each state, its Q, its occupancy and its chain.

    Parameters
    ----------
    policy
        A solution's policy, a list with an action for each state, an ``(S, A)`` array of probabilities, a mapping from
        states to actions or to ``{action: probability}``, or a table. Under `Horizon` there may be one for each period.
    uncertainty
        A set of models as for `solve`, over which the result's ``range`` has the least and greatest of any quantity.

    Examples
    --------
    >>> from lpmdp import Discounted
    >>> mdp = MDP.from_pairs([[1.0], [1.0]], [0, 0], [0, 1], [1, 3])
    >>> evaluate(mdp, [[0.5, 0.5]], Discounted(0.5)).measure("reward")
    4.0
    """
    require_model(mdp)
    criterion = criterion_for(mdp, criterion)
    given = mdp, as_policy(mdp, policy, criterion.periods), criterion, mdp.start_vector(start)
    if uncertainty is None and not isinstance(criterion, Average):
        uncertainty = mdp.uncertainty
    if uncertainty is None:
        return Evaluation(*given)
    from lpmdp.driver.robust import require_robust_criterion
    from lpmdp.model.model_set import ModelSet
    from lpmdp.robust.results import RobustEvaluation

    require_robust_criterion(criterion)
    return RobustEvaluation(*given, ModelSet(mdp, uncertainty))
