"""A POMDP's answer in the forms that the command line gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lpmdp.cli.failures import reworded
from lpmdp.policy.columns import named_frame
from lpmdp.pomdp.solution import BeliefSolution
from lpmdp.solution.plain_data import jsonable


@dataclass(frozen=True)
class BeliefAnswer:
    solution: BeliefSolution

    def __str__(self) -> str:
        body, _, verdict = str(self.solution).rpartition("\n")
        return f"{body}\n{reworded(verdict)}"

    def to_frame(self) -> Any:
        """The alpha vectors, with a row for each state of each."""
        import pandas as pd

        policy, parts = self.solution.policy, []
        mdp = policy.augmented.mdp
        for period in range(policy.periods or 1):
            vectors = policy.vectors(period)
            vector, state = np.divmod(np.arange(vectors.size), mdp.n_states)
            action = mdp.actions.indices(policy.vector_actions(period))[vector]
            columns: dict[str, Any] = {} if policy.periods is None else {"period": period}
            columns |= {"vector": vector, "action": action, "state": state, "value": vectors.ravel()}
            parts.append(named_frame(mdp, columns))
        return pd.concat(parts, ignore_index=True)

    def to_dict(self, policy: bool = True) -> Any:
        solution = self.solution
        record = {
            "objective": solution.objective,
            "maximize" if solution.maximized else "minimize": str(solution.quantity),
            "criterion": str(solution.criterion),
            "limits": {},
            **{name: getattr(solution, name) for name in ("bound", "gap", "converged", "stopped_by", "seconds")},
            "first_action": solution.policy.action(solution.policy.start),
        }
        if policy:
            record["policy"] = {name: column.to_numpy() for name, column in self.to_frame().items()}
        return jsonable(record)
