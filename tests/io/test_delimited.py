"""Text tables against Python's own `csv`, `repr` and `float`."""

import csv
import io
import random

import numpy as np
import pandas as pd
import pytest

from lpmdp.errors import ModelError
from lpmdp.io import frame_writer, read, write
from lpmdp.io.frame_writer import write_frame
from lpmdp.model import MDP, delimited
from lpmdp.model.frames import read_frame

PIECES = ['"', '""', ' "', '" ', " ", "\n", "\n", ",", ";", "a", "007", "NA", "é", "\ufeff"]


def cells_by_line(text, delimiter):
    """What `csv` makes of a text, or None if a quote is left open."""
    reader = csv.reader(io.StringIO(text + "\nend"), delimiter=delimiter, skipinitialspace=True)
    rows, line = {}, 1
    for row in reader:
        rows[line], line = row, reader.line_num + 1
    if rows.popitem()[1] != ["end"]:
        return None
    width = max(map(len, rows.values()))
    return {line: row + [""] * (width - len(row)) for line, row in rows.items()}


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_any_text_splits_as_in_the_csv_module(delimiter, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 64)  # so that rows straddle blocks
    rng, path, refused = random.Random(0), tmp_path / "t.csv", 0
    for _ in range(100):
        text = f"state{delimiter}action\n" + f"a{delimiter}b\n" * rng.randrange(20)
        text += "".join(rng.choices(PIECES + [delimiter] * 3, k=rng.randrange(20))) + "z"
        path.write_bytes(text.encode())
        if (expected := cells_by_line(text, delimiter)) is None:
            refused += 1
            with pytest.raises(ModelError, match="never closed"):
                read_frame(path, ["state", "action"])
        else:
            frame = read_frame(path, ["state", "action"])
            assert {1: list(frame.columns), **dict(zip(frame.index, frame.to_numpy(object).tolist()))} == expected
    assert 0 < refused < 50


def awkward_floats():
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 2**64, 2000, np.uint64).view(float)
    powers = np.array([float(f"1e{exponent}") for exponent in range(-20, 25)])
    usual = rng.random(2000) * rng.choice(powers, 2000)
    edges = [0.0, -0.0, -0.0, 0.0, 5e-324, 2.0**53, *powers, *np.nextafter(powers, 0), *np.nextafter(powers, np.inf)]
    return np.concatenate([any_bits[np.isfinite(any_bits)], usual, -usual.round(2).repeat(2), edges])


def test_floats_are_written_as_repr_spells_them(tmp_path, monkeypatch):
    monkeypatch.setattr(frame_writer, "_BATCH_ROWS", 1000)
    values = [*awkward_floats().tolist(), np.inf, -np.inf]
    write_frame(pd.DataFrame({"n": range(len(values) + 1), "x": [*values, np.nan]}), tmp_path / "t.csv")
    expected = ["n,x", *(f"{n},{x!r}" for n, x in enumerate(values)), f"{len(values)},", ""]
    assert (tmp_path / "t.csv").read_bytes().decode().split("\n") == expected


def test_floats_are_read_back_to_the_bit(tmp_path):
    values = awkward_floats()
    zeros = np.zeros(len(values), int)
    mdp = MDP.from_pairs(np.ones((len(values), 1)), zeros, np.arange(len(values)), values)
    write(mdp, tmp_path / "t.csv")
    assert read(tmp_path / "t.csv").metrics["reward"].tobytes() == mdp.metrics["reward"].tobytes()


def test_long_numerals_are_rounded_as_float_rounds_them(tmp_path):
    halfway = "1.00000000000000011102230246251565404236316680908203125"
    cells = [halfway, halfway + "1", "9007199254740993", "2.2250738585072011e-308", "+.5", "5.", "1E5", "007"]
    rows = "".join(f"s,{action},s,1,{cell}\n" for action, cell in enumerate(cells))
    (tmp_path / "t.csv").write_text("state,action,next_state,probability,cost\n" + rows)
    assert read(tmp_path / "t.csv").metrics["cost"].tolist() == list(map(float, cells))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"a,\xe9", "Line 40002 is not UTF-8"),
        (b'a,"b', "line 40002 is never closed"),
        (b"a," + b"b" * 9000, "Line 40002 is past the limit"),
    ],
    ids=["encoding", "quote", "length"],
)
def test_a_fault_far_down_names_its_line(row, message, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 4096)
    (tmp_path / "t.csv").write_bytes(b"state,action\n" + b"a,b\n" * 40_000 + row + b"\na,b" * 40_000)
    with pytest.raises(ModelError, match=message):
        read_frame(tmp_path / "t.csv", ["state", "action"])
