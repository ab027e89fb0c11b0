"""Whole figures, on the screen or in a file."""

import os
from typing import Any

from lpmdp import pomdp
from lpmdp.atomic import atomic
from lpmdp.evaluation import Evaluation
from lpmdp.fleet import FleetPlan, FleetRuns
from lpmdp.plot import curves, fleets, states
from lpmdp.plot.canvas import matplotlib, picture_format, rounded, text
from lpmdp.plot.grids import Grid
from lpmdp.plot.layout import Layout, View
from lpmdp.plot.panels import size_of
from lpmdp.plot.subject import Subject
from lpmdp.solution import Solution
from lpmdp.solution.page import figure as number

_STEPS = 30  # of the episode that shows a POMDP's policy at work


def overview(result: Any, figure: Any = None, **options: Any) -> Any:
    """Draws the values, the policy and the occupancy side by side, and returns the Figure.

    It takes their options. With panels, the three are one above the other.
    """
    size, layout = _size(result, options), _layout(result, options)
    figure = matplotlib("pyplot").figure(figsize=size, layout="constrained") if figure is None else figure
    first, second, third = figure.subplots(*((1, 3) if layout is None or layout.by is None else (3, 1)))
    quantity, action = options.pop("quantity", None), options.pop("action", None)
    states.values(result, first, quantity=quantity, **options)
    states.policy(result, second, action=action, **options)
    states.occupancy(result, third, **options)
    if isinstance(result, Solution):
        question = result.question
        title = f"{'Most' if question.sign > 0 else 'Least'} {question.stated_objective} under {result.criterion}"
        title = f"{rounded(title)}{', within the limits' * bool(question.limits)}: {number(result.objective, 4)}"
        if (uncertainty := Subject(result, None).uncertainty) is not None:
            title += f", at worst over {uncertainty}"
        figure.suptitle(text(title, 150))
    return figure


def save(result: Any, path: str | os.PathLike[str], **options: Any) -> None:
    """Writes a result's usual picture as ``.png``, ``.svg`` or ``.pdf``. It needs no display.

    That is `overview` for a solution or an evaluation, `frontier`, `convergence` for a cross-check, `fleet` for a
    fleet's runs, and `belief` for a history or for one seeded episode of a POMDP's solution. The
    options go to that function.
    """
    kind, whole = picture_format(path), isinstance(result, Solution | Evaluation)
    figure = matplotlib("figure").Figure(_size(result, options) if whole else (8, 5.5), layout="constrained")
    if whole:
        overview(result, figure, **options)
    elif isinstance(result, FleetPlan | FleetRuns):
        fleets.fleet(result, figure, **options)  # type: ignore[arg-type]
    elif hasattr(result, "corners"):
        curves.frontier(result, figure.subplots(), **options)
    elif isinstance(result, pomdp.BeliefSolution):
        model, steps = result.policy.pomdp, min(_STEPS, result.policy.periods or _STEPS)
        episode = pomdp.simulate(model, result.policy, episodes=1, steps=steps, seed=0)
        history = model.filter(episode.history(0), result.policy.start)
        curves.belief(history, figure.subplots(), states=model.mdp.states, truth=episode.states[0])
    else:
        (curves.belief if isinstance(result, pomdp.History) else curves.convergence)(
            result, figure.subplots(), **options
        )
    with atomic(path) as temporary:
        figure.savefig(temporary, format=kind, dpi=110)


def _layout(result: Any, options: dict[str, Any]) -> Layout | None:
    view: Any = {name: options.get(name) for name in View.__annotations__}
    return Subject(result, options.get("period")).layout(view, options.get("shape") is None)


def _size(result: Any, options: dict[str, Any]) -> tuple[float, float]:
    if (layout := _layout(result, options)) is not None:
        width, height = size_of(layout)
        return (19, 5.6) if layout.by is None else (width, 3 * height)
    grid = Grid.of(result.mdp, options.get("shape"))
    if grid is None:
        return 19, states.height_for(result.mdp, grid) + 0.6
    return 16, 1.6 + 3.8 * min(max(grid.shape[0] / grid.shape[1], 0.4), 1.5)
