"""Results out to files, and policies and values back in."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.atomic import atomic
from lpmdp.errors import ModelError
from lpmdp.io.frame_writer import write_frame
from lpmdp.io.json_names import name_from
from lpmdp.io.proofs import read_proof, write_proof
from lpmdp.model import MDP
from lpmdp.model.cells import distinct
from lpmdp.model.frames import read_by_state
from lpmdp.model.renaming import Renaming
from lpmdp.model.rows import Rows
from lpmdp.model.table_files import SUFFIXES
from lpmdp.policy import AnyPolicy
from lpmdp.policy.choices import find_pairs
from lpmdp.policy.forms import recognise
from lpmdp.policy.rows import policy_from_rows
from lpmdp.policy.tables import by_state_and_action
from lpmdp.proof.alignment import in_models_order
from lpmdp.proof.policies import policy_of
from lpmdp.question import require_model
from lpmdp.solution.plain_data import jsonable
from lpmdp.tolerances import TERMS
from lpmdp.verify.proof import Proof, RobustProof

_WRITTEN = (*SUFFIXES, ".json", ".npz")
_INFINITIES = {
    sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in ("inf", "infinity", "\N{INFINITY}")
}


def write_result(result: Any, path: str | os.PathLike[str]) -> None:
    """Writes a solution, or any other result with a ``to_frame()``, in the format that the suffix names.

    A table (``.csv``, ``.tsv``, ``.txt``, ``.xlsx``, ``.parquet``) holds ``to_frame()``. A ``.json`` file holds a
    solution's ``to_dict()``, or a list for each column. An ``.npz`` file holds the proof of a solution or of an
    `InfeasibleError`, for `read_proof`. A failure leaves an old file whole.
    """
    if isinstance(path, str | os.PathLike) and result_suffix(path) == ".npz":
        if not isinstance(proof := getattr(result, "proof", result), Proof | RobustProof):
            raise ModelError(
                f"An .npz file holds a proof, and this {type(result).__name__} has none. Only solve() gives one: in "
                "its solution, or in its error if even a randomised policy cannot meet the limits."
            )
        write_proof(proof, path)
        return
    if not hasattr(result, "to_frame") and not hasattr(result, "iloc"):
        raise ModelError(f"write_result takes a result, such as a solution, and a path, not a {type(result).__name__}.")
    as_json = result_suffix(path) == ".json"
    if as_json and hasattr(result, "to_dict") and not hasattr(result, "iloc"):
        record = result.to_dict()
    else:
        frame = result.to_frame() if hasattr(result, "to_frame") else result
        if any(frame.index.names) or frame.index.dtype.kind not in "iu":  # it holds names, and not just row numbers
            frame = frame.reset_index(allow_duplicates=True)
        if not as_json:
            write_frame(frame, path)
            return
        record = jsonable({name: column.to_numpy() for name, column in frame.items()})
    with atomic(path) as temporary:
        temporary.write_text(json.dumps(record, allow_nan=False) + "\n", "ascii")


def result_suffix(path: str | os.PathLike[str], known: tuple[str, ...] = _WRITTEN) -> str:
    """The suffix in lower case, if results can have it."""
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"Give the path of a file, not a {type(path).__name__}.")
    if Path(path).suffix.lower() not in known:
        raise ModelError(
            f"The name {Path(path).name!r} does not show the format. End it with one of {', '.join(known)}."
        )
    return Path(path).suffix.lower()


def read_policy(mdp: MDP, path: str | os.PathLike[str], periods: int | None = None, **options: Any) -> AnyPolicy:
    """The policy in a file.

    Parameters
    ----------
    path
        What `write_result` wrote, a proof too; any table with ``state`` and ``action``, and perhaps ``probability`` and
        ``period``; JSON with such a table, a list, or an object from states to actions; or an array in ``.npy``.
    periods
        The horizon, if a list or an array has an item for each period.
    **options
        ``sheet`` and ``encoding``, for a table.
    """
    if isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == ".npz":
        return _policy_in(mdp, read_proof(path))
    with _opened(mdp, path, ("state", "action"), options) as content:
        return policy_from_rows(mdp, content) if hasattr(content, "iloc") else recognise(mdp, content, periods)


def read_values(mdp: MDP, path: str | os.PathLike[str], **options: Any) -> Floats:
    """The ``(S,)`` values in a file like those of `read_policy`, with the columns ``state`` and ``value``.

    A ``period`` column gives them a leading axis. A terminal state that is left out or blank has the value 0.
    """
    with _opened(mdp, path, ("state", "value"), options) as content:
        if not hasattr(content, "iloc"):
            return _array(content)
        rows = Rows(mdp.pairs, content, ("state", "value"), ("period",))
        given, (codes, cells) = rows.positions("state", mdp.states), distinct(rows.frame["value"])
        blank = np.array([cell is None for cell in cells])[codes]
        values, absent = _laid_out(rows, "value", np.where(blank & mdp.terminal[given], -1, given), mdp.n_states)
        if len(states := np.flatnonzero(absent & ~mdp.terminal)):
            raise ModelError(f"There is no value for state {mdp.name_states(states)}. Give one for every state.")
        return values


def read_q(mdp: MDP, path: str | os.PathLike[str], **options: Any) -> Floats:
    """The ``(S, A)`` Q-table in a file like those of `read_values`, with ``state``, ``action`` and ``q``."""
    with _opened(mdp, path, ("state", "action", "q"), options) as content:
        if not hasattr(content, "iloc"):
            return _array(content)
        rows = Rows(mdp.pairs, content, ("state", "action", "q"), ("period",))
        pairs = find_pairs(mdp, rows.positions("state", mdp.states), rows.positions("action", mdp.actions))
        q, absent = _laid_out(rows, "q", pairs, mdp.n_pairs)
        for pair in np.flatnonzero(absent & ~mdp.terminal[mdp.pair_state])[:1]:
            raise ModelError(f"There is no q for {mdp.pairs.mention(pair)}. Give one for every pair.")
        return by_state_and_action(mdp, q, np.nan, "an array by pair")


@contextmanager
def _opened(mdp: MDP, path: Any, columns: tuple[str, ...], options: dict[str, Any]) -> Iterator[Any]:
    """A file's table, list or array. Any error in the block names the file."""
    require_model(mdp)
    suffix, path = result_suffix(path, (*_WRITTEN, ".npy")), Path(path).expanduser()
    try:
        if path.exists() and not path.is_file():
            raise ModelError("This is not an ordinary file.")
        yield _table(path, columns, options) if suffix in SUFFIXES else _load(path, suffix, columns)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def _table(path: Path, columns: tuple[str, ...], options: dict[str, Any]) -> Any:
    """The table in a file, with lpmdp's headings in place of their synonyms."""
    optional = ("probability",) if columns[-1] == "action" else ()
    frame, meanings = read_by_state(path, Renaming(columns, None, optional, takes_columns=False), **options)
    return frame.set_axis([meanings.get(position, name) for position, name in enumerate(frame.columns)], axis=1)


def _load(path: Path, suffix: str, columns: tuple[str, ...]) -> Any:
    try:
        return _read_array(path) if suffix == ".npy" else _json_table(json.loads(path.read_bytes()), columns)
    except OSError as error:
        raise ModelError(f"The file cannot be read: {error.strerror or error}.") from error
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise ModelError(f"This {suffix} file holds no table or array of {columns[-1]}s ({error}).") from error


def _read_array(path: Path) -> Any:
    try:
        mapped = np.lib.format.open_memmap(path, mode="r")  # so that a header cannot claim more than the file holds
        if mapped.dtype.kind == "U":
            mapped.astype(np.dtypes.StringDType())  # fails at a character that does not exist, which loading does not
        return np.array(mapped)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # NumPy lets the errors of Python's own parser through
        raise ValueError(error) from error


def _json_table(data: Any, columns: tuple[str, ...]) -> Any:
    import pandas as pd

    if isinstance(data, dict) and "objective" in data:
        data = data["policy"]
    if isinstance(data, dict) and not isinstance(data.get("state"), list):
        if any(isinstance(entry, dict) for entry in data.values()):
            spread = {state: entry if isinstance(entry, dict) else {entry: 1} for state, entry in data.items()}
            rows = [(state, *item) for state, entry in spread.items() for item in entry.items()]
            data = dict(zip(("state", "action", "q" if "q" in columns else "probability"), zip(*rows)))
        else:
            data = {"state": list(data), columns[-1]: list(data.values())}
    elif not isinstance(data, dict) and not (data and isinstance(data[0], dict) and "state" in data[0]):
        return list(data)
    frame = pd.DataFrame(data, dtype=object)
    for name in frame.columns.intersection(["state", "action"]):
        frame[name] = np.fromiter(map(name_from, frame[name]), object, len(frame))
    return frame


def _array(content: Any) -> Floats:
    try:
        return np.asarray(content, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise ModelError(f"Expected numbers, in rows of equal length: {error}") from None


def _laid_out(rows: Rows, column: str, places: Ints, size: int) -> tuple[Floats, Any]:
    """A column's numbers by period and place, and which places lack one. Rows at place -1 are of no concern."""
    (period, periods), used = rows.counted("period"), np.flatnonzero(places >= 0)
    if (periods or 1) * size > 100 * len(used) + size:
        raise ModelError("The table needs rows for all states in each of its periods.")
    numbers, cells = _numbers(rows, column, used), (period * size + places)[used]
    table, absent = np.zeros((periods or 1) * size), np.ones((periods or 1) * size, bool)
    table[cells[::-1]], absent[cells] = numbers[::-1], False
    for bad in np.flatnonzero(table[cells] != numbers)[:1]:
        raise ModelError(
            f"In {rows.place(int(used[bad]))}, the {column} is {numbers[bad]:.17g}, but an earlier row gives "
            f"{table[cells[bad]]:.17g}. Keep one."
        )
    return table.reshape(-1, size) if periods else table, absent.reshape(-1, size).any(axis=0)


def _numbers(rows: Rows, column: str, used: Ints) -> Floats:
    """Unlike a model's numbers, these may be infinite."""
    with suppress(ModelError):
        return rows.numbers(column, used)
    codes, cells = distinct(rows.frame[column].iloc[used])
    numbers = np.array([_INFINITIES.get(str(cell).lower().removeprefix("'"), 0.0) for cell in cells])[codes]
    numbers[numbers == 0] = rows.numbers(column, used[numbers == 0])
    return numbers


def _policy_in(mdp: MDP, proof: Proof | RobustProof) -> AnyPolicy:
    require_model(mdp)
    if isinstance(proof, RobustProof):
        raise ModelError("This proof is for a set of models. For the policy, write the solution as a table or as JSON.")
    if not proof.policy:
        raise ModelError("This proof shows that no policy meets the limits, so it holds none.")
    if (aligned := in_models_order(proof, mdp)) is None:
        raise ModelError("The proof's policy does not fit this model, which has other states or actions.")
    proof, copies = aligned, 1 << len(proof.memory)
    periods = (
        None if proof.policy[0].totals else int(proof.policy[0].pairs.max(initial=0)) // (copies * mdp.n_pairs) + 1
    )
    for part in proof.policy:
        layer, pair = np.divmod(part.pairs.ravel(), mdp.n_pairs)
        steps = np.diff(
            layer * mdp.n_states + mdp.pair_state[pair], prepend=-1, append=(periods or 1) * copies * mdp.n_states
        )
        chances = np.ones(len(pair)) if part.probabilities is None else part.probabilities
        covers = steps.max() == 1 == steps[0] == steps[-1] and steps.min() >= (part.probabilities is None)
        if not (covers and chances.shape == part.pairs.shape == pair.shape and _sum_to_one(chances, steps)):
            raise ModelError("The proof's policy does not fit this model. Give the model that it was made for.")
    return policy_of(proof, mdp, periods)


def _sum_to_one(chances: Floats, steps: Ints) -> bool:
    """Whether each state's probabilities do. ``steps`` is 1 where a new state begins."""
    return bool((chances > 0).all() and np.allclose(np.bincount(steps[:-1].cumsum() - 1, chances), 1, 0, TERMS))
