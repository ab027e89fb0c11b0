"""Reads DRN, the explicit format of the model checkers Storm and PRISM."""

import io
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from lpmdp.errors import ModelError
from lpmdp.io.archives import is_tar, members, unpacked
from lpmdp.io.drn_body import Body
from lpmdp.io.drn_header import Header, read_header
from lpmdp.io.explicit import Explicit, Rewards, label_masks
from lpmdp.io.notes import apply_notes, fitting
from lpmdp.model.mdp import MDP
from lpmdp.model.options import Options


def read_drn(path: Path, **options: Unpack[Options]) -> MDP:
    """The model in a ``.drn`` or ``.drn.gz`` file. A step earns its state's reward plus its action's."""
    size = path.stat().st_size
    with unpacked(path) as stream:
        if is_tar(stream):  # as Storm packs it
            files = members(stream, size)
            for _, _, part in files:
                header, body = _parse(io.BufferedReader(part), size)
                break
            else:
                raise ModelError("The archive holds no file. Export the model again.")
            if next(files, None):
                raise ModelError("The archive holds several files. Unpack it, and give the path of one.")
        else:
            header, body = _parse(stream, size)
    by_choice, by_state = body.column("choice rewards").T, body.column("state rewards").T
    draft = Explicit(
        np.append(body.column("first choice"), body.n_choices),
        np.append(body.column("first move"), body.n_moves),
        body.column("target"),
        body.column("probability"),
        list(body.actions),
        body.column("action"),
        dict(zip(body.reward_models, map(Rewards, by_state, by_choice))),
        label_masks(body.label_sets, body.column("label set")),
    ).draft()
    choice_line, state_line = body.column("choice line"), body.column("state line")
    draft.locate_row = lambda row: f"line {choice_line[row]}"
    draft.locate_state = lambda number: f"line {state_line[number]}"
    with fitting(f"'// lpmdp' comments above line {header.n_lines}"):
        apply_notes(draft, header.notes)
    return MDP(draft, **options)


def _parse(stream: Any, bytes_on_disk: int) -> tuple[Header, Body]:
    with io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape") as file:
        header = read_header(file)
        return header, Body(file, header, bytes_on_disk)
