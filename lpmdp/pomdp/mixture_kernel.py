"""Writes a belief as the mixture of known beliefs that gives it the lowest upper bound."""

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backends.jit import kernel

Rows = tuple[Ints, Ints, Floats]  # a CSR matrix's offsets, columns and entries


@kernel
def best_mixtures(
    beliefs: Rows,
    points: Rows,
    anchored: tuple[Ints, Ints],
    savings: Floats,
    slack: Floats,
    favourite: Ints,
    chosen: Ints,
    weights: Floats,
) -> None:
    """For each belief ``b``, solves a small linear program over a shortlist of the points::

        maximise t  such that  sum_i w_i point_i <= b,  t <= slack[a] + sum_i w_i savings[i, a],  w >= 0

    The weights always fit under ``b``, however inexact the pivoting was: only their quality depends on it.

    Parameters
    ----------
    points
        Known beliefs. The search is fastest when each row has its largest entries first.
    anchored
        Offsets and members of a list of points for each state. A point is listed once, under a state that it holds.
    savings
        By how much each point's bound on each action is below the mixture of its states' own bounds.
    slack
        By how much each action falls short of the best at each belief, by the states' own bounds.
    favourite
        For each belief, the action whose savings rank the points.
    chosen, weights
        The result, a row for each belief. On entry ``chosen`` holds points that must be shortlisted, then -1.
    """
    offsets, states, masses = beliefs
    point_offsets, point_states, point_masses = points
    anchor_offsets, anchor_members = anchored
    n_actions, width = savings.shape[1], chosen.shape[1]
    dense = np.zeros(len(anchor_offsets) - 1)
    row_of = np.zeros(len(dense), np.int64)
    listed = np.full(len(savings), -1)
    gain, fit = np.zeros(width), np.zeros(width)
    for b in range(len(chosen)):
        first, size = offsets[b], offsets[b + 1] - offsets[b]
        for k in range(size):
            dense[states[first + k]] = masses[first + k]
            row_of[states[first + k]] = k

        # Shortlist the points that would save the most if each were used alone.
        for j in range(width):
            gain[j] = 0.0
            if chosen[b, j] >= 0:
                gain[j] = np.inf
                listed[chosen[b, j]] = b
        worst = width - 1
        for k in range(first, first + size):
            for member in range(anchor_offsets[states[k]], anchor_offsets[states[k] + 1]):
                i = anchor_members[member]
                saving, floor = savings[i, favourite[b]], gain[worst]
                if saving <= floor or listed[i] == b:
                    continue
                share, needed = 1.0, floor / saving
                for p in range(point_offsets[i], point_offsets[i + 1]):
                    if dense[point_states[p]] < share * point_masses[p]:
                        share = dense[point_states[p]] / point_masses[p]
                        if share <= needed:
                            break
                if share > needed:
                    chosen[b, worst], gain[worst] = i, share * saving
                    for j in range(width):
                        if gain[j] < gain[worst]:
                            worst = j

        # The tableau, scaled to entries of at most 1. Rows: states, actions, objective. Columns: points, t, bounds.
        height = size + n_actions
        table = np.zeros((height + 1, width + 2))
        unit = 1e-300
        for j in range(width):
            i, fit[j] = chosen[b, j], 0.0
            if i >= 0:
                fit[j] = 1.0
                for p in range(point_offsets[i], point_offsets[i + 1]):
                    if dense[point_states[p]] <= fit[j] * point_masses[p]:
                        fit[j] = dense[point_states[p]] / point_masses[p]
            if fit[j] > 0.0:
                for p in range(point_offsets[i], point_offsets[i + 1]):
                    table[row_of[point_states[p]], j] = fit[j] * point_masses[p] / dense[point_states[p]]
                for a in range(n_actions):
                    table[size + a, j] = -fit[j] * savings[i, a]
                    unit = max(unit, fit[j] * abs(savings[i, a]))
        for k in range(size):
            table[k, width + 1] = 1.0
        for a in range(n_actions):
            for j in range(width):
                table[size + a, j] /= unit
            table[size + a, width] = 1.0
            table[size + a, width + 1] = min(slack[b, a], width * unit) / unit
        table[height, width] = -1.0

        outside, inside = np.arange(width + 1), np.full(height, width)
        for _ in range(3 * width):
            column, row, step = 0, -1, np.inf
            for j in range(width + 1):
                if table[height, j] < table[height, column]:
                    column = j
            if table[height, column] > -1e-12:
                break
            for k in range(height):
                if table[k, column] > 1e-9 and table[k, width + 1] + 1e-14 < step * table[k, column]:
                    row, step = k, (table[k, width + 1] + 1e-14) / table[k, column]  # in a tie, the larger pivot
            if row < 0:
                break
            pivot = table[row].copy()
            inverse = 1.0 / pivot[column]
            pivot[column] = 1.0
            for k in range(height + 1):
                factor = table[k, column] * inverse
                if factor != 0.0:
                    table[k, column] = 0.0
                    for j in range(width + 2):
                        table[k, j] -= factor * pivot[j]
            for j in range(width + 2):
                table[row, j] = pivot[j] * inverse
            inside[row], outside[column] = outside[column], inside[row]

        # Read the weights, and shrink them by whatever rounding has let them overfill a state.
        load = np.zeros(size)
        for k in range(height):
            j = inside[k]
            if j < width and fit[j] > 0.0 and table[k, width + 1] > 0.0:
                weights[b, j] = table[k, width + 1] * fit[j]
                for p in range(point_offsets[chosen[b, j]], point_offsets[chosen[b, j] + 1]):
                    load[row_of[point_states[p]]] += weights[b, j] * point_masses[p]
        excess = 1.0
        for k in range(size):
            excess = max(excess, load[k] / masses[first + k])
            dense[states[first + k]] = 0.0
        for j in range(width):
            weights[b, j] /= excess
