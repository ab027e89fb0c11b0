"""Markov decision processes as linear programs, with every answer certified on the user's own model."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lpmdp.analysis import (
        CrossCheck as CrossCheck,
        Frontier as Frontier,
        Program as Program,
        Report as Report,
        Trajectories as Trajectories,
        check as check,
        cross_check as cross_check,
        formulate as formulate,
        frontier as frontier,
        simulate as simulate,
    )
    from lpmdp.criteria import (
        Average as Average,
        Criterion as Criterion,
        Discounted as Discounted,
        Horizon as Horizon,
        Total as Total,
    )
    from lpmdp.driver import evaluate as evaluate, solve as solve
    from lpmdp.errors import (
        ConvergenceError as ConvergenceError,
        InfeasibleError as InfeasibleError,
        LpmdpError as LpmdpError,
        ModelError as ModelError,
        ProofError as ProofError,
        UnboundedError as UnboundedError,
        UnsupportedError as UnsupportedError,
    )
    from lpmdp.evaluation import Evaluation as Evaluation
    from lpmdp.fleet import FleetPlan as FleetPlan, FleetRuns as FleetRuns
    from lpmdp.indices import gittins_index as gittins_index, whittle_index as whittle_index
    from lpmdp.io import read as read, write as write
    from lpmdp.io.proofs import read_proof as read_proof
    from lpmdp.io.results import (
        read_policy as read_policy,
        read_q as read_q,
        read_values as read_values,
        write_result as write_result,
    )
    from lpmdp.model import MDP as MDP, by_period as by_period
    from lpmdp.model.fleet import Fleet as Fleet
    from lpmdp.model.metric_tables import read_metrics as read_metrics
    from lpmdp.model.uncertainty import L1 as L1, Confidence as Confidence, Intervals as Intervals
    from lpmdp.policy import (
        Controller as Controller,
        MemoryPolicy as MemoryPolicy,
        Mixture as Mixture,
        Policy as Policy,
    )
    from lpmdp.policy.forms import as_policy as as_policy
    from lpmdp.pomdp import POMDP as POMDP
    from lpmdp.proof.verifying import verify as verify
    from lpmdp.quantities import (
        Limit as Limit,
        Quantity as Quantity,
        Ratio as Ratio,
        each_period as each_period,
        expected as expected,
        probability as probability,
    )
    from lpmdp.solution import Solution as Solution
    from lpmdp.verify.proof import Proof as Proof
    from lpmdp.verify.verdict import Certificate as Certificate

# Names load on first use, so that a program pays only for what it calls.
_NAMES = {
    "analysis": "CrossCheck Frontier Program Report Trajectories check cross_check formulate frontier simulate",
    "criteria": "Average Criterion Discounted Horizon Total",
    "driver": "evaluate solve",
    "errors": "ConvergenceError InfeasibleError LpmdpError ModelError ProofError UnboundedError UnsupportedError",
    "evaluation": "Evaluation",
    "fleet": "FleetPlan FleetRuns",
    "indices": "gittins_index whittle_index",
    "io": "read write",
    "io.proofs": "read_proof",
    "io.results": "read_policy read_q read_values write_result",
    "model": "MDP by_period",
    "model.fleet": "Fleet",
    "model.metric_tables": "read_metrics",
    "model.uncertainty": "Confidence Intervals L1",
    "policy": "Controller MemoryPolicy Mixture Policy",
    "policy.forms": "as_policy",
    "pomdp": "POMDP",
    "quantities": "Limit Quantity Ratio each_period expected probability",
    "solution": "Solution",
    "proof.verifying": "verify",
    "verify.verdict": "Certificate",
    "verify.proof": "Proof",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
_MODULES = ("distributed", "gallery", "plot", "pomdp", "testing")

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)
    # Importing a package binds its name here, once. The name `verify` belongs to the function, so that is undone now.
    importlib.import_module(f"{__name__}.verify")
    del globals()["verify"]

    def __getattr__(name):
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        if name in _MODULES:
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return [*_HOMES, *_MODULES]
