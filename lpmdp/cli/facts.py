"""What ``lpmdp info`` says about a model."""

from typing import Any

import numpy as np

from lpmdp.arrays import Ints
from lpmdp.cli.loading import mdp_of
from lpmdp.graph.analysis import Graph
from lpmdp.model import MDP
from lpmdp.model.names import Names
from lpmdp.model.stages import stage_of, superposed
from lpmdp.model.valuations import Variable
from lpmdp.solution.page import figure, named
from lpmdp.solution.summary import name_start

_NAMED = 6


def facts(model: Any) -> tuple[str, dict[str, Any]]:
    """The model's size, names and structure, as text and as data."""
    mdp = mdp_of(model)
    moves = superposed(mdp)
    terminal, unreachable, classes = np.flatnonzero(mdp.terminal), _unreachable(moves), _closed_classes(moves)
    stages = (stage_of(mdp, period) for period in range(mdp.periods or 1))
    transitions = sum(
        stage.dynamics.n_entries + (0 if stage.endings is None else stage.endings.nnz) for stage in stages
    )
    named_sets = {"states": mdp.states, "actions": mdp.actions}
    named_sets |= {} if model is mdp else {"observations": model.observations}
    ranges = {name: (values.min(), values.max()) for name, values in mdp.metrics.items()}
    labels = {name: np.flatnonzero(mask) for name, mask in mdp.labels.items()}
    start = name_start(mdp, mdp.start) if mdp.has_start else None

    rows = [(kind, _counted(names, range(len(names)))) for kind, names in named_sets.items()]
    variables = {
        title: {name: names.variable(name).in_axis_order() for name in names.variables}
        for title, names in (("variable", mdp.states), ("action variable", mdp.actions))
    }
    rows += [(title, f"{named(name)}: {_values(own)}") for title in variables for name, own in variables[title].items()]
    rows += [] if mdp.periods is None else [("periods", f"{mdp.periods:,}")]
    rows += [("pairs", f"{mdp.n_pairs:,}"), ("transitions", f"{transitions:,}")]
    doubt_rows, doubt = _doubt(mdp)
    rows += doubt_rows
    rates = None if (time := mdp.continuous_time) is None else (time.rates.min(), time.rates.max())
    rows += (
        [("total rates", "from {} to {}; metrics are for each decision".format(*map(figure, rates)))] if rates else []
    )
    rows += [] if mdp.discount is None else [("discount", str(mdp.discount))]
    rows += [("metric", f"{named(name)}: from {figure(low)} to {figure(high)}") for name, (low, high) in ranges.items()]
    rows += [("label", f"{named(name)}: {_counted(mdp.states, states)}") for name, states in labels.items()]
    rows += [("start", start or "not given"), ("terminal", _counted(mdp.states, terminal))]
    rows += [("unreachable", _counted(mdp.states, unreachable))] if start else []
    sizes = np.bincount(classes[classes >= 0])
    rows.append(("closed classes", f"{len(sizes):,}" if len(sizes) else "none"))
    rows += [("", "of " + _counted(mdp.states, np.flatnonzero(classes == k))) for k in range(min(len(sizes), _NAMED))]

    record: dict[str, Any] = {kind: len(names) for kind, names in named_sets.items()}
    record |= {} if mdp.periods is None else {"periods": mdp.periods}
    record |= ({"rates": rates} if rates else {}) | doubt
    record |= {"pairs": mdp.n_pairs, "transitions": transitions, "discount": mdp.discount, "metrics": ranges}
    for title, own in variables.items():
        record |= {title.replace(" ", "_") + "s": {name: list(own[name].values) for name in own}} if own else {}
    record |= {"labels": {name: len(states) for name, states in labels.items()}, "start": start}
    record |= {"terminal": len(terminal), "unreachable": len(unreachable), "closed_classes": len(sizes)}
    return "\n".join(f"{title:16}{text}" for title, text in rows), record


def _doubt(mdp: MDP) -> tuple[list[tuple[str, str]], dict[str, Any]]:
    """The lines and the data about a model's counts and intervals."""
    rows: list[tuple[str, str]] = []
    record: dict[str, Any] = {}
    if mdp.counts is not None and mdp.counts.nnz:
        tried = mdp.counts.sum(axis=1)
        rarest = np.where(tried > 0, tried, np.inf).argmin()
        total, least, possible = int(tried.sum()), int(tried[rarest]), None if mdp.support is None else mdp.support.nnz
        rows.append(("counts", f"{total:,} in all; the least is {least:,}, for {mdp.pairs.mention(rarest)}"))
        rows.append(("support", "not given" if possible is None else f"{possible:,} possible transitions"))
        record |= {"total_count": total, "least_count": least, "support": possible}
    if mdp.uncertainty is not None:
        widths = mdp.uncertainty.upper - mdp.uncertainty.lower
        record |= {"intervals": widths.nnz, "widest_interval": widths.max()}
        rows.append(("intervals", f"{widths.nnz:,}, up to {figure(widths.max())} wide"))
    return rows, record


def _counted(names: Names, positions: Ints | range) -> str:
    listed = [named(names.labelled(position)) for position in positions[:_NAMED]] + ["..."] * (len(positions) > _NAMED)
    return f"{len(positions):,} [{', '.join(listed)}]" if listed else "none"


def _values(variable: Variable) -> str:
    values = variable.tidy().values
    if variable.is_numeric and len(values) > _NAMED:
        return f"{len(values):,} from {figure(values[0])} to {figure(values[-1])}"
    return _counted(Names("value", values), range(len(values)))


def _unreachable(mdp: MDP) -> Ints:
    """The states that no policy visits from the start."""
    seen = Graph(mdp.dynamics).reachable(mdp.start > 0)
    if mdp.endings is not None:
        seen = seen | (seen[mdp.pair_state] @ mdp.endings > 0)
    return np.flatnonzero(~seen)


def _closed_classes(mdp: MDP) -> Ints:
    """Numbers the sets of communicating states that no action leaves or ends. The other states have -1."""
    graph, matrix = Graph(mdp.dynamics), mdp.transitions
    component = graph.components()
    source = component[mdp.pair_state].repeat(np.diff(matrix.indptr))
    closed = np.bincount(component) > 0
    closed[source[source != component[matrix.indices]]] = False
    closed[component[mdp.pair_state[graph.terminating]]] = False
    return np.where(closed, np.cumsum(closed) - 1, -1)[component]
