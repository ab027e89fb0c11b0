"""Results as tables and as plain data."""

from collections.abc import Mapping
from dataclasses import asdict
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.criteria import Average
from lpmdp.dp.visits import Unmeasurable
from lpmdp.policy.columns import named_frame

if TYPE_CHECKING:
    from lpmdp.solution.result import Solution


def solution_frame(solution: "Solution") -> Any:
    """The table of `Solution.to_frame`."""
    return named_frame(solution.mdp, _solution_columns(solution))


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


def _solution_columns(solution: "Solution") -> dict[str, Any]:
    def values() -> tuple[Floats, dict[str, Floats]]:
        if not isinstance(solution.criterion, Average):
            return solution.pair_q, {"value": solution.values}
        try:
            return solution.pair_q, {"value": solution.values, "bias": solution.bias}
        except Unmeasurable:  # the bias rests on the shares of time, and the policy is of use without it
            return np.full(solution.mdp.n_pairs, np.nan), {"value": solution.values, "bias": np.nan * solution.values}

    return solution.evaluation.columns(values)
