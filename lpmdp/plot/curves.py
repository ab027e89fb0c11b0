"""The frontier, the methods' convergence, and a belief over time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from lpmdp.errors import ModelError
from lpmdp.model.by_state import numbers
from lpmdp.plot.canvas import NAMED, axes, matplotlib, merged, name_axis, paint, scale, text, write_in
from lpmdp.solution import Solution

_MARKED = 60  # points of a line, beyond which marks would hide it
_WRITTEN = 12


def frontier(result: Any, ax: Any = None) -> Any:
    """Draws a `Frontier` with its corners. It stays level beyond the last, and before the first no policy exists."""
    if not hasattr(result, "corners"):
        raise ModelError(f"Give the result of frontier to draw, not a {type(result).__name__}.")
    ax, (levels, objectives) = axes(ax), np.array(result.corners, float).T
    room = 0.08 * (np.ptp(levels) or abs(levels[0]) or 1) * (-1 if result.more_is_better else 1)
    corners = f"{len(levels):,} corner{'s' * (len(levels) != 1)}"
    (line,) = ax.plot(levels, objectives, "o-", markersize=5 if len(levels) <= _MARKED else 2, label=corners)
    ax.plot([levels[-1], levels[-1] + room], objectives[[-1, -1]], "--", color=line.get_color())
    ax.axvspan(levels[0] - room, levels[0], color="0.9", zorder=0, label="out of reach")
    ax.margins(x=0)
    sense = "most" if result.question.sign > 0 else "least"
    limit = "floor" if result.more_is_better else "cap"
    ax.set(xlabel=f"{limit} on {text(result.against, 50)}", ylabel=f"{sense} {text(result.question.objective, 40)}")
    ax.set_title("Frontier")
    ax.grid(alpha=0.3)
    ax.legend()
    return ax


def convergence(result: Any, ax: Any = None) -> Any:
    """Draws the error bound by iteration, for a `CrossCheck`, a solution, or a list or mapping of solutions.

    A triangle on the floor marks an error of exactly 0. An LP method has no iterations of this kind, so a level line
    shows its final error.
    """
    found = getattr(result, "solutions", result)
    found = [found] if isinstance(found, Solution) else found
    solutions = list(found.values() if isinstance(found, Mapping) else found) if np.iterable(found) else []
    if not solutions or not all(isinstance(solution, Solution) for solution in solutions):
        raise ModelError(f"Give the result of cross_check, or solutions, to draw, not a {type(result).__name__}.")
    own = isinstance(result, Mapping)
    named = dict(zip(found if own else (solution.method for solution in solutions), solutions))
    series = {name: np.array(solution.stats.residuals, float) for name, solution in named.items()}
    every = np.concatenate([*series.values(), [solution.certificate.gap for solution in solutions]])
    ax, floor = axes(ax), every[every > 0].min(initial=1.0) / 10
    for (name, errors), solution in zip(series.items(), named.values()):
        label = f"{text(name)} ({solution.stats.seconds:.2g} s)"
        if solution.lp is not None or not np.isfinite(errors).any():
            style = {"linestyle": ":", "linewidth": 2, "color": f"C{9 - len(ax.lines) % 10}"}
            ax.axhline(max(solution.certificate.gap, floor), label=label, **style)
            continue
        steps = np.arange(1, len(errors) + 1)
        (line,) = ax.plot(steps, errors.clip(floor), "o-" if len(errors) <= _MARKED else "-", markersize=4, label=label)
        ax.scatter(steps[errors == 0], floor + errors[errors == 0], 70, marker="v", color=line.get_color())
    longest = max(map(len, series.values()))
    ax.set(xscale="log" if longest > _MARKED else "linear", yscale="log", xlabel="iteration", ylabel="error bound")
    if longest <= _MARKED:
        ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.set_title("Convergence")
    ax.grid(alpha=0.3)
    ax.legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.13), ncols=2, frameon=False)
    return ax


def belief(history: Any, ax: Any = None, *, states: Any = None, truth: Any = None) -> Any:
    """Draws a belief over time, with a column for each step.

    Parameters
    ----------
    history
        What `POMDP.filter` returns, or an array with a belief in each row.
    states
        The states' names, such as ``pomdp.mdp.states``.
    truth
        The position of the true state at each step, as in a row of a simulation's ``states``. It is marked in red.
    """
    given = getattr(history, "sparse_beliefs", history)
    given = given if sp.issparse(given) else np.atleast_2d(numbers(given, "the beliefs"))
    if given.ndim != 2 or 0 in given.shape:
        raise ModelError(f"The beliefs have shape {given.shape}. Give a row for each step and a column for each state.")
    beliefs = sp.coo_array(given)
    shape = n_states, n_steps = beliefs.shape[::-1]
    states = range(n_states) if states is None else list(states)
    if len(states) != n_states:
        raise ModelError(f"The beliefs are over {n_states:,} states, but {len(states):,} names were given.")
    table = np.nan_to_num(merged(beliefs.col, beliefs.row, beliefs.data, shape))
    table /= np.maximum(table.sum(axis=0), 1)  # merged steps each count for their part
    ax = axes(ax, max(3.2, 2 + 0.17 * min(n_states, NAMED)))
    colors = matplotlib("colors")  # spread over many states, a belief would be too faint on a linear scale
    norm = colors.Normalize(0, 1) if n_states <= NAMED else colors.PowerNorm(0.4, vmin=0)
    image = paint(ax, table, shape, "Blues", norm=norm)
    scale(ax, image, "probability")
    written = n_steps <= _WRITTEN and n_states <= NAMED
    if written:
        write_in(ax, image, beliefs.col, beliefs.row, beliefs.data.round(3), size=min(9, 90 / n_steps))
    if truth is not None:
        offset = 0.3 * written  # clear of the numbers
        ax.scatter(
            np.arange(len(truth)), np.asarray(truth) + offset, min(16, 1 + 800 / n_steps), "crimson", linewidths=0
        )
    name_axis(ax.yaxis, "state", states)
    name_axis(ax.xaxis, "step", range(n_steps))
    ax.set_title("Belief" + ", and the true state in red" * (truth is not None))
    return ax
