"""Models as tables with a row for each outcome."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import scipy.sparse as sp

from lpmdp.errors import ModelError
from lpmdp.io.frame_writer import write_frame
from lpmdp.io.frames import read_frame
from lpmdp.model import table
from lpmdp.model.cells import typed_names
from lpmdp.model.columns import column_names
from lpmdp.model.mdp import MDP, Options
from lpmdp.model.names import Names, quoted

_ALTERED = re.compile("[\0\r\ud800-\udfff]")  # characters that do not survive in a text file


def read_table(
    path: Path,
    *,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    ignore: Iterable[str] = (),
    **options: Unpack[Options],
) -> MDP:
    """The model in a CSV, TSV, Excel or Parquet file."""
    frame = read_frame(path, table.COLUMNS, sheet=sheet, encoding=encoding)
    return MDP.from_table(frame, decimal=decimal, ignore=ignore, **options)


def write_table(mdp: MDP, path: Path) -> None:
    """Writes a row for each transition. A terminal state gets a loop to itself, and a mark in its own column."""
    import pandas as pd

    _check_headings(mdp)
    ended = np.flatnonzero(mdp.terminal[mdp.pair_state])
    loops = sp.csr_array((np.ones(len(ended)), (ended, mdp.pair_state[ended])), mdp.transitions.shape)
    blocks = [mdp.transitions + loops] + ([] if mdp.endings is None else [mdp.endings])
    outcomes = sp.hstack(blocks, format="csr")
    pair = np.arange(mdp.n_pairs).repeat(np.diff(outcomes.indptr))
    state, (ends, target) = mdp.pair_state[pair], np.divmod(outcomes.indices, mdp.n_states)
    states, actions = _cells(mdp.states), _cells(mdp.actions)
    columns = dict(zip(table.COLUMNS, (states[state], actions[mdp.pair_action[pair]], states[target], outcomes.data)))
    columns |= {name: values[pair] for name, values in mdp.metrics.items()}
    if mdp.endings is not None:
        columns[table.TERMINATED] = ends > 0
    if mdp.has_start:
        columns[table.START] = mdp.start[state]
    if len(ended):
        columns[table.TERMINAL] = mdp.terminal[state]
    columns |= {table.LABEL + name: mask[state] for name, mask in mdp.labels.items()}
    if mdp.discount is not None:
        columns[table.DISCOUNT] = np.full(len(pair), mdp.discount)
    write_frame(pd.DataFrame(columns, copy=False), path)


def _check_headings(mdp: MDP) -> None:
    reserved = (*table.COLUMNS, table.TERMINATED, table.START, table.TERMINAL, table.DISCOUNT, table.OUTCOME)
    names = [*mdp.metrics, *(table.LABEL + name for name in mdp.labels)]
    read_back = column_names([*table.COLUMNS, *names], table.COLUMNS)[len(table.COLUMNS) :]
    for name, other in zip(names, read_back):
        own = name.removeprefix(table.LABEL)
        mistaken = name.casefold() in reserved or (name in mdp.metrics and name != own)
        if name != other or mistaken or own != own.strip() or not name.isprintable():
            raise ModelError(f"A table's column {quoted(name)} would be read as something else. Rename it or use .npz.")


def _cells(names: Names) -> Any:
    """The names as an array of cells, if each will be read back as itself."""
    import pandas as pd

    if all(type(name) is int and abs(name) < 2**53 for name in names):
        return np.array(names.values)
    texts = list(map(str, names))
    for name, text, other in zip(names, texts, typed_names([text.strip() for text in texts])):
        if other != name or not text or _ALTERED.search(text):
            raise ModelError(
                f"A table cannot hold the {names.kind} {quoted(name)}: it would be read back as something else. "
                "Rename it or use .npz."
            )
    return pd.Categorical.from_codes(np.arange(len(texts)), pd.Index(texts, dtype=object))
