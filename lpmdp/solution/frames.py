"""Results as tables and as plain data."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.criteria import Average
from lpmdp.dp.visits import Unmeasurable
from lpmdp.errors import UnsupportedError
from lpmdp.evaluation import Evaluation
from lpmdp.model.names import Names
from lpmdp.policy import MemoryPolicy, Mixture, Policy
from lpmdp.policy.rows import DECIDED
from lpmdp.quantities import Quantity, as_quantity
from lpmdp.reductions.product import ProductMDP

if TYPE_CHECKING:
    from lpmdp.solution.result import Solution

_MOST_ROWS = 50_000_000  # some 3 GB


def solution_frame(solution: "Solution") -> Any:
    """The table of `Solution.to_frame`."""
    return _frame(solution.evaluation, _solution_columns(solution))


def evaluation_frame(evaluation: Evaluation, quantity: Quantity | str | None) -> Any:
    """The table of `Evaluation.to_frame`."""

    def worth() -> dict[str, Floats]:
        assert quantity is not None
        return {"q": evaluation.pair_q_of(quantity), "value": evaluation.values_of(as_quantity(quantity))}

    return _frame(evaluation, _columns(evaluation, dict if quantity is None else worth))


def solution_record(solution: "Solution", policy: bool) -> dict[str, Any]:
    """The data of `Solution.to_dict`."""
    question, stats, mdp = solution.question, solution.stats, solution.mdp
    fields = ("relation", "bound", "value", "slack", "price")
    record: dict[str, Any] = jsonable(
        {
            "objective": solution.objective,
            "maximize" if question.sign > 0 else "minimize": str(question.objective),
            "criterion": str(solution.criterion),
            "limits": {name: {f: getattr(limit, f) for f in fields} for name, limit in solution.limits.items()},
            "certificate": asdict(solution.certificate),
            "method": solution.method,
            "stats": {"seconds": stats.seconds, "iterations": stats.iterations, "repairs": stats.repairs},
        }
    )
    if solution.cost_of_determinism is not None:
        record["cost_of_determinism"] = jsonable(solution.cost_of_determinism)
    if policy:
        columns = _solution_columns(solution)
        for name, names in (("state", mdp.states), ("action", mdp.actions)):
            columns[name] = np.fromiter(map(jsonable, names), object, len(names))[columns[name]].tolist()
        record["policy"] = {name: c if isinstance(c, list) else jsonable(c) for name, c in columns.items()}
    return record


def jsonable(value: Any) -> Any:
    """The value in JSON's own types. Infinities become ``"Infinity"`` and ``"-Infinity"``, and NaN becomes ``None``."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return float(value) if isfinite(value) else {np.inf: "Infinity", -np.inf: "-Infinity"}.get(value)
    if isinstance(value, list | tuple):
        return list(map(jsonable, value))
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        ready = value.dtype.kind in "biuf" and np.isfinite(value).all()
        return value.tolist() if ready else jsonable(value.tolist())
    return str(value)


def name_column(names: Names, positions: Ints) -> Any:
    """The names at these positions, as a column of a DataFrame."""
    import pandas as pd

    if isinstance(span := names.values, range):
        return span.start + span.step * positions.astype(np.int64)
    boxed = pd.Series(np.fromiter(names, object, len(names)), dtype=object)
    return (boxed.infer_objects() if len(set(map(type, names))) == 1 else boxed).take(positions).reset_index(drop=True)


def _frame(evaluation: Evaluation, columns: dict[str, Any]) -> Any:
    import pandas as pd

    mdp = evaluation.mdp
    names = {"state": name_column(mdp.states, columns["state"]), "action": name_column(mdp.actions, columns["action"])}
    return pd.DataFrame(columns | names, copy=False)


def _solution_columns(solution: "Solution") -> dict[str, Any]:
    def worth() -> dict[str, Floats]:
        if not isinstance(solution.criterion, Average):
            return {"q": solution.pair_q, "value": solution.values}
        try:
            return {"q": solution.pair_q, "value": solution.values, "bias": solution.bias}
        except Unmeasurable:  # the bias rests on the shares of time, and the policy is of use without it
            return {
                "q": np.full(solution.mdp.n_pairs, np.nan),
                "value": solution.values,
                "bias": np.nan * solution.values,
            }

    return _columns(solution.evaluation, worth)


def _columns(evaluation: Evaluation, worth: Callable[[], dict[str, Floats]]) -> dict[str, Any]:
    """New arrays with a row for each component, memory, period and pair. ``worth`` gives ``q``, and others by state."""
    mdp, policy, periods = evaluation.mdp, evaluation.policy, evaluation.criterion.periods
    layers = policy.layers
    shape = len(layers.weights), 1 << len(layers.events), periods or 1, mdp.n_pairs
    if (size := np.prod(shape, dtype=float)) > _MOST_ROWS:
        raise UnsupportedError(
            f"The table would have {size:,.0f} rows, past the limit of {_MOST_ROWS:,}. "
            "Use the arrays, such as policy.at(period).pair_probabilities, or a shorter horizon."
        )

    def along(axis: int, values: Any) -> Any:
        return np.broadcast_to(np.reshape(values, (-1, *[1] * (3 - axis))), shape).flatten()

    columns: dict[str, Any] = {}
    if isinstance(policy, Mixture):
        columns |= {"component": along(0, np.arange(shape[0])), "weight": along(0, layers.weights)}
    for bit, event in enumerate(layers.events):
        columns[f"{DECIDED}{event}"] = along(1, np.arange(shape[1]) >> bit & 1 > 0)
    if periods is not None:
        columns["period"] = along(2, np.arange(periods))
    columns |= {"state": along(3, mdp.pair_state), "action": along(3, mdp.pair_action)}
    columns["probability"] = np.concatenate(
        [np.broadcast_to(layer.pair_probabilities, shape[2:]).ravel() for layer in layers.flat]
    )
    if not isinstance(policy, Policy):
        return columns | {"occupancy": _occupancy(evaluation)}
    columns["occupancy"] = evaluation.pair_occupancy_or_nan.flatten()
    for name, values in worth().items():
        by_pair = values if name == "q" else np.atleast_2d(values)[: shape[2], mdp.pair_state]
        columns[name] = by_pair.flatten()
    return columns


def _occupancy(evaluation: Evaluation) -> Floats:
    """The occupancy split by component and memory."""
    criterion, layers, flows = evaluation.criterion, evaluation.policy.layers, []
    for weight, component in zip(layers.weights, layers.policies):
        policy = MemoryPolicy(layers.events, tuple(component))
        product, rule = ProductMDP.of(policy, criterion.periods, criterion.ends(evaluation.mdp))
        try:
            flow = criterion.follow(product, rule, evaluation.start).occupancy().flow
        except Unmeasurable:
            flow = np.full(product.dynamics.n_pairs, np.nan)
        flows.append(weight * flow.reshape(-1, product.copies, evaluation.mdp.n_pairs).swapaxes(0, 1).ravel())
    return np.concatenate(flows)
