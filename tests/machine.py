"""One small model, to be saved in many layouts, and tools for checking what is read."""

import ast
import json
import re

import numpy as np
import pytest
from click.testing import CliRunner
from models import described

from lpmdp import MDP, ModelError
from lpmdp.cli import main

STATES, ACTIONS = ["ok", "worn", "bad"], ["keep", "fix"]
P = np.array([[[0.75, 0.25, 0], [0, 0.5, 0.5], [0, 0, 1]], [[1, 0, 0], [0.875, 0.125, 0], [0.75, 0.25, 0]]])
R = np.array([[6, 2], [3, -1], [-2, -5.0]])
ROWS = [(STATES[s], ACTIONS[a], STATES[t], P[a, s, t], R[s, a]) for s, a, t in np.ndindex(3, 2, 3) if P[a, s, t]]
OURS = ["state", "action", "next_state", "probability", "reward"]
MACHINE = described(MDP.from_arrays(list(P), R, states=STATES, actions=ACTIONS))


def lines(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def refusal(call, *arguments, **options):
    with pytest.raises(ModelError) as caught:
        call(*arguments, **options)
    return str(caught.value)


def advised(message, option):
    """The last value that a message gives for an option."""
    return ast.literal_eval(re.findall(rf"\b{option}=(\[.*?\]|\{{.*?\}}|\w+)", message)[-1])


def command(*words, status=0):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout or result.stderr


def objective(*words):
    return json.loads(command("solve", *words, "--json"))["objective"]


def mutated(data, rng, pieces):
    """The bytes with a few pieces put in, runs taken out, or the end cut off."""
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        place = rng.integers(len(data) + 1)
        data[place : place + rng.choice([0, 1, 1, 5, len(data)])] = pieces[rng.integers(len(pieces))]
    return bytes(data)
