"""A model as one file for each block of states, so that it can be made and loaded piece by piece."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats
from lpmdp.atomic import atomic
from lpmdp.distributed.blocks import Block, Piece, contents_of, require_alike, require_count
from lpmdp.distributed.model import Model, build
from lpmdp.distributed.world import world
from lpmdp.errors import ModelError
from lpmdp.model.metrics import Earnings, by_period

Location = str | os.PathLike[str]


def write_block(path: Location, block: Block, states: range, n_states: int) -> None:
    """Checks the block of these states, out of ``n_states``, and saves it as ``.npz`` for `read`. It needs no MPI."""
    require_count(n_states)
    if not (isinstance(states, range) and states.step == 1 and 0 <= states.start < states.stop <= n_states):
        raise ModelError(f"The block's states are {states!r}. Give a range of consecutive ones in range({n_states}).")
    if Path(path).suffix != ".npz":
        raise ModelError(f"Cannot write a block to {path}. Give a name that ends in .npz.")
    piece = Piece(block, states, n_states)
    numbers = np.concatenate([np.arange(states.start, states.stop), piece.ghosts])
    save(
        path,
        extent=[states.start, states.stop, n_states],
        probabilities=piece.transitions.data,
        next_states=numbers.astype(np.int32 if n_states < 2**31 else np.int64)[piece.transitions.indices],
        row_ends=piece.transitions.indptr,
        pair_state=numbers[piece.pair_state],
        pair_action=piece.pair_action,
        terminal=piece.terminal,
        **{f"metric {name}": values for name, values in piece.metrics.items()},
        **{f"label {name}": mask for name, mask in piece.labels.items()},
    )


def read(paths: Location | Iterable[Location]) -> Model:
    """The model in the files of `write_block`: a list of them, or a folder whose ``.npz`` files they are.

    Every rank looks at the extent of each file, and loads a run of whole files with about its share of the states.
    """
    ranks = world()
    ranks.share("read()", None)  # another rank may still be writing its block
    files = ranks.each("looking at the files", lambda: _survey(paths))
    n_states = files[-1][0].stop
    shares = [0] * ranks.size
    for states, _ in files:  # a file goes to the rank whose equal share holds its middle
        shares[(states.start + states.stop) * ranks.size // (2 * n_states)] += len(states)

    def block(own: range) -> Block:
        return _joined([path for states, path in files if states.start in own], n_states)

    return build(n_states, block, cuts=[0, *accumulate(shares)])


def save(path: Location, **arrays: Any) -> None:
    with atomic(path) as temporary:
        np.savez(temporary, **arrays)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            yield arrays
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror or error}.") from None
    except MemoryError:
        raise
    except Exception as error:  # zipfile and NumPy raise errors of every kind at a damaged file
        raise ModelError(f"{path} is not a whole file from write_block ({error}). Write it again.") from None


def _survey(paths: Location | Iterable[Location]) -> list[tuple[range, Path]]:
    """The files in the order of their states, which they must cover exactly."""
    if isinstance(paths, str | os.PathLike):
        place = Path(paths).expanduser()
        listed = [path for path in place.glob("*.npz") if path.name[0] != "."] if place.is_dir() else [place]
    else:
        listed = [Path(path).expanduser() for path in paths]
    if not listed:
        raise ModelError(f"There are no .npz files in {paths}. Write the model's blocks with write_block.")
    extents = []
    for path in listed:
        with _opened(path) as arrays:
            first, last, total = map(int, arrays["extent"])
        extents.append((first, last, total, path))
    extents.sort()
    reached, _, n_states, previous = 0, *extents[0][1:]
    for first, last, total, path in [*extents, (n_states, n_states, n_states, previous)]:
        if total != n_states:
            raise ModelError(
                f"{previous} is part of {n_states:,} states, but {path} of {total:,}. Give the files of one model."
            )
        if first < reached:
            raise ModelError(f"Both {previous} and {path} hold state {first}. Give each state in one file only.")
        if first > reached:
            raise ModelError(f"No file holds the states in {range(reached, first)}. Give a block for every state.")
        reached, previous = last, path
    return [(range(first, last), path) for first, last, _, path in extents]


def _joined(paths: list[Path], n_states: int) -> Block:
    parts, matrices = {}, []
    for path in paths:
        with _opened(path) as file:
            rows = file["probabilities"], file["next_states"], file["row_ends"]
            matrices.append(sp.csr_array(rows, shape=(len(rows[2]) - 1, n_states)))
            names = [name for name in file if name.startswith(("metric ", "label "))]
            parts[str(path)] = {name: file[name] for name in ("pair_state", "pair_action", "terminal", *names)}
            if not all(map(np.ndim, parts[str(path)].values())):
                raise ValueError("a part of it is not an array")
    require_alike({path: contents_of(_named(part, "metric"), _named(part, "label")) for path, part in parts.items()})
    arrays = {name: np.concatenate([part[name] for part in parts.values()], axis=-1) for name in parts[str(paths[0])]}
    state, terminal = arrays["pair_state"], arrays["terminal"]
    firsts = np.flatnonzero(np.diff(state, prepend=-1))

    def metric(values: Floats) -> Any:
        # What a terminal state pays counts only if it is given by state.
        return by_period(map(metric, values)) if values.ndim > 1 else Earnings(values, values[firsts] * terminal)

    return Block(
        matrices[0] if len(matrices) == 1 else sp.vstack(matrices, format="csr"),
        state,
        arrays["pair_action"],
        metrics={name: metric(values) for name, values in _named(arrays, "metric").items()},
        labels=_named(arrays, "label"),
        terminal=terminal,
    )


def _named(arrays: dict[str, Any], kind: str) -> dict[str, Any]:
    return {name.removeprefix(f"{kind} "): array for name, array in arrays.items() if name.startswith(f"{kind} ")}
