import json
import os
import random
import subprocess
import sys
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from models import described, random_mdp

from lpmdp import gallery
from lpmdp.atomic import atomic
from lpmdp.errors import ModelError
from lpmdp.io import read, write
from lpmdp.model import MDP, by_period

TABLES = ["csv", "tsv", "xlsx", "parquet"]
CHECKERS = ["drn", "drn.gz", "umb"]
FORMATS = [*TABLES, *CHECKERS, "npz"]


def one_state(**options):
    return MDP.from_pairs([[1]], [0], [0], **options)


def with_endings():
    rows = {"state": 0, "action": 0, "next_state": 0, "probability": [0.75, 0.25], "terminated": [False, True]}
    return MDP.from_table(pd.DataFrame(rows))


@pytest.mark.parametrize("suffix", FORMATS)
def test_round_trip_is_exact(tmp_path, suffix):
    for seed in range(30 if suffix == "xlsx" else 60):
        mdp = random_mdp(
            seed,
            arrival_rewards=suffix not in CHECKERS,
            seasons=suffix == "npz",
            by_outcome=suffix not in CHECKERS and seed % 2,
        )
        write(mdp, tmp_path / f"model.{suffix}")
        copy = read(tmp_path / f"model.{suffix}")
        assert described(copy) == described(mdp), seed
        if suffix not in TABLES:
            assert (copy.states, copy.actions, copy.pairs) == (mdp.states, mdp.actions, mdp.pairs)
    assert len(os.listdir(tmp_path)) == 1


@pytest.mark.parametrize("suffix", [*TABLES, "npz"])
def test_endings_and_grids_round_trip(tmp_path, suffix):
    assert with_endings().dynamics.termination.tolist() == [0.25]
    for mdp in (with_endings(), gallery.gridworld()):
        write(mdp, tmp_path / f"model.{suffix}")
        assert described(read(tmp_path / f"model.{suffix}")) == described(mdp)


@pytest.mark.parametrize("name", ["1", 1.0, True, None, "", " a", 10**30, b"\xff", frozenset({1, (2, 3)}), "\ud800"])
@pytest.mark.parametrize("suffix", FORMATS)
def test_an_odd_name_comes_back_or_is_refused(tmp_path, suffix, name):
    path = tmp_path / f"model.{suffix}"
    try:
        write(one_state(states=[name], actions=[name]), path)
    except ModelError as error:
        assert suffix in TABLES and "cannot hold" in str(error)
    else:
        assert read(path).pairs == [(name, name)]
        assert suffix in TABLES or type(read(path).states[0]) is type(name)


def test_a_pomdp_round_trips(tmp_path):
    for pomdp in (gallery.tiger(), gallery.corridor()):
        write(pomdp, tmp_path / "model.npz")
        copy = read(tmp_path / "model.npz")
        assert described(copy.mdp) == described(pomdp.mdp) and copy.observations == pomdp.observations
        assert (copy.sensor != pomdp.sensor).nnz == 0


@pytest.mark.parametrize(
    ("build", "suffix", "message"),
    [
        (lambda: one_state(metrics={"heat": by_period([1, 2])}), "csv", "'heat'.*by period"),
        (lambda: one_state(metrics={"probability": 1}), "csv", "'probability'"),
        (lambda: one_state(metrics={"Next State": 1}), "xlsx", "'Next State'"),
        (lambda: one_state(metrics={"prize": {0: 1}}, terminal=0), "drn", "'prize'.*terminal"),
        (lambda: one_state(states=[object()]), "npz", "cannot hold the name"),
        (lambda: one_state(states=["a\x01"]), "xlsx", "cannot hold"),
        (with_endings, "drn", "end the episode"),
        (gallery.tiger, "parquet", "observations"),
        (one_state, "json", "does not show the format"),
    ],
)
def test_a_format_says_what_it_cannot_hold(tmp_path, build, suffix, message):
    path = tmp_path / f"model.{suffix}"
    path.write_text("old")
    with pytest.raises(ModelError, match=message):
        write(build(), path)
    assert path.read_text() == "old" and os.listdir(tmp_path) == [path.name]


def test_options_add_to_a_file_and_override_it(tmp_path):
    for suffix in FORMATS:
        write(gallery.forest(), tmp_path / f"model.{suffix}")
        mdp = read(tmp_path / f"model.{suffix}", start=1, terminal=2, labels={"old": 2}, metrics={"years": 1})
        assert mdp.start.tolist() == [0, 1, 0] and mdp.labels["old"].tolist() == mdp.terminal.tolist() == [0, 0, 1]
        assert mdp.metrics["reward"].tolist() == [0, 0, 0, 1, 0, 0] and mdp.metrics["years"].sum() == 4


def test_atomic(tmp_path):
    real, link = tmp_path / "real.txt", tmp_path / "link.txt"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    with pytest.raises(KeyboardInterrupt), atomic(link) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert real.read_text() == "old"
    with atomic(link) as temporary:
        temporary.write_text("new")
    assert real.read_text() == "new" and link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert len(os.listdir(tmp_path)) == 2
    with pytest.raises(ModelError, match="Cannot write"):
        write(one_state(), tmp_path / "missing" / "model.csv")


@pytest.mark.parametrize("suffix", FORMATS)
def test_missing_empty_and_misnamed_files(tmp_path, suffix):
    path = tmp_path / f"model.{suffix}"
    with pytest.raises(ModelError, match=r"model.*No such file"):
        read(path)
    contents = [b"", random.Random(0).randbytes(3000)]
    for other in {"xlsx", "parquet", "drn", "drn.gz", "npz", "umb"} - {suffix}:
        if "drn" in suffix and "drn" in other:  # stormpy writes plain text under either name
            continue
        write(one_state(), tmp_path / f"other.{other}")
        contents.append((tmp_path / f"other.{other}").read_bytes())
    for content in contents:
        path.write_bytes(content)
        with pytest.raises(ModelError, match=path.name):
            read(path)


def test_npz_is_versioned_and_believes_no_claim(tmp_path):
    path = tmp_path / "model.npz"
    write(one_state(), path)
    arrays = dict(np.load(path))
    header = json.loads(arrays["lpmdp"].tobytes())

    def changed(**fields):
        return {"lpmdp": np.frombuffer(json.dumps(header | fields).encode(), np.uint8)}

    for change, message in [
        (changed(version=99), "version 99"),
        (changed(state_range=[0, 2 * 10**9, 1]), "not a whole"),
        ({"terminal": np.array([print], object)}, "not a whole"),
        ({"transitions_indices": np.array([5])}, "transitions_indices is 5"),
        ({"transitions_data": np.array([0.5])}, "sum to 0.5"),
    ]:
        np.savez(path, **arrays | change)
        with pytest.raises(ModelError, match=message):
            read(path)
    with zipfile.ZipFile(path, "w") as archive, archive.open("lpmdp.npy", "w") as part:
        np.lib.format.write_array_header_1_0(part, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with pytest.raises(ModelError, match="claims"):
        read(path)


PIECES = b'\n|\r|"|,|;|:|[|]|/|//|-|0|9999999999999999999999|1e999|nan|%|\xff|\x00| |@model|state |action |(|{}|true'


def mutated(content, rng):
    data = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(content))
        piece = rng.choice([b"", rng.choice(PIECES.split(b"|")), content[other : other + 30], rng.randbytes(1)])
        data[at : at + rng.choice([0, 1, 1, len(piece), 20])] = piece
    return data


@pytest.mark.parametrize(
    ("suffix", "rounds"),
    [("csv", 400), ("drn", 1500), ("drn.gz", 100), ("umb", 100), ("npz", 300), ("xlsx", 40), ("parquet", 100)],
)
def test_fuzzed_files_give_a_model_or_a_model_error(tmp_path, suffix, rounds):
    rng, path, originals = random.Random(0), tmp_path / f"model.{suffix}", []
    for seed in range(8):
        write(random_mdp(seed, arrival_rewards=False), path)
        originals.append(path.read_bytes())
    for _ in range(rounds):
        path.write_bytes(mutated(rng.choice(originals), rng))
        with suppress(ModelError):
            mdp = read(path)
            termination = 0 if mdp.dynamics.termination is None else mdp.dynamics.termination
            assert mdp.transitions.sum(axis=1) + termination == pytest.approx(1)


def test_a_missing_package_is_named_with_the_command_that_installs_it(tmp_path):
    write(gallery.forest(), path := tmp_path / "forest.xlsx")
    program = "import sys; sys.modules['openpyxl'] = None; import lpmdp; lpmdp.read(sys.argv[1])"
    error = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True).stderr
    assert error.endswith("Install it with: pip install openpyxl\n")


@pytest.mark.parametrize("suffix", ["mdp", "umb"])
def test_an_outcome_that_cannot_occur_is_not_written(tmp_path, suffix):
    (tmp_path / "m.tra").write_text("mdp\n0 0 0 0\n0 0 1 1\n1 0 0 0.5\n1 0 1 0.5\n")
    (tmp_path / "m.trew").write_text("0 0 0 9\n0 0 1 1\n1 0 0 2\n1 0 1 4\n")
    write(read(tmp_path / "m.tra"), tmp_path / f"m.{suffix}")
    assert read(tmp_path / f"m.{suffix}").outcomes.metrics["reward"].tolist() == [1, 2, 4]
