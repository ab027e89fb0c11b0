"""UMB files that are put together here, byte by byte, from the specification."""

import copy
import gzip
import io
import json
import tarfile
from contextlib import suppress

import numpy as np
import pytest
from machine import mutated, refusal
from models import described

from lpmdp import ModelError, read

DOUBLE, BOOL = {"type": "double"}, {"type": "bool"}
VARIABLES = [
    {"name": "on", "type": BOOL},
    {"name": "level", "type": {"type": "uint", "size": 10}, "offset": -3},
    {"name": "spare", "type": {"type": "uint", "size": 2}, "is-optional": True},
    {"name": "debt", "type": {"type": "int", "size": 40}},
    {"padding": 2},
]
INDEX = {
    "format-version": 1,
    "format-revision": 0,
    "transition-system": {"time": "discrete", "#players": 1, "#states": 3, "#choices": 3, "#branches": 4}
    | {"#choice-actions": 2, "#observations": 0, "branch-probability-type": {"type": "rational"}},
    "annotations": {
        "rewards": {
            "r0": {"alias": "Time ⏱", "applies-to": ["states", "choices", "branches"], "type": DOUBLE},
            "idle": {"applies-to": ["choices"], "type": DOUBLE},
        },
        "aps": {"goal": {"applies-to": ["states"], "type": BOOL}},
    },
    "valuations": {"states": {"unique": True, "classes": [{"variables": VARIABLES}]}},
}
STATES = [(True, -3, 0), (False, 1000, -(2**38)), (False, 5, 7)]


def packed(dtype, *values):
    return np.array(values, dtype).tobytes()


FILES = {
    "state-to-choices.bin": packed("<u8", 0, 2, 2, 3),
    "state-is-initial.bin": packed("<u8", 0b101),
    "choice-to-branches.bin": packed("<u8", 0, 2, 3, 4),
    "branch-to-target.bin": packed("<u8", 2, 1, 0, 2),
    "branch-to-probability.bin": packed("<i8", 1, 4, 3, 4, 1, 1, 2, 2),
    "actions/choices/values.bin": packed("<u4", 1, 1, 0),
    "actions/choices/string-mapping.bin": packed("<u8", 0, 0, 2),
    "actions/choices/strings.bin": b"go",
    "annotations/rewards/r0/states/values.bin": packed("<f8", 1, 2, 0),
    "annotations/rewards/r0/choices/values.bin": packed("<f8", 10, 20, 30),
    "annotations/rewards/r0/branches/values.bin": packed("<f8", 400, 0, 0, 0),
    "annotations/aps/goal/states/values.bin": packed("<u8", 0b100),
    "valuations/states/valuations.bin": b"".join(
        (on | (level + 3) << 1 | 0b111 << 11 | debt % 2**40 << 14).to_bytes(7, "little") for on, level, debt in STATES
    ),
}


def archive(files=FILES, index=INDEX, mode="w", prefix=""):
    whole = io.BytesIO()
    with tarfile.open(fileobj=whole, mode=mode) as tar:
        for name, content in ({"index.json": json.dumps(index).encode()} | files).items():
            member = tarfile.TarInfo(prefix + name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return whole.getvalue()


def changed(**entries):
    return INDEX | {"transition-system": INDEX["transition-system"] | entries}


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "m.umb").write_bytes(content)
        return read(tmp_path / "m.umb")

    return load


def test_meaning(load):
    mdp = load(archive())
    assert mdp.states == STATES and mdp.states[1]._asdict() == {"on": False, "level": 1000, "debt": -(2**38)}
    assert [action for _, action in mdp.pairs] == ["go", "go#2", 0, 0]
    assert mdp.transitions.toarray().tolist() == [[0, 0.75, 0.25], [1, 0, 0], [0, 1, 0], [0, 0, 1]]
    assert {name: v.tolist() for name, v in mdp.metrics.items()} == {"Time ⏱": [111, 21, 2, 30], "idle": [0] * 4}
    assert described(mdp)["labels"] == {"goal": {STATES[2]}, "deadlock": {STATES[1]}}
    assert mdp.start.tolist() == [0.5, 0, 0.5]
    for other in (archive(mode="w:gz"), archive(mode="w:xz", prefix="./"), archive(FILES | {"README": b"hello"})):
        assert described(load(other)) == described(mdp)


def test_a_chain_with_every_default(load):
    system = {"time": "discrete", "#players": 0, "#states": 2, "#choices": 2, "#branches": 2}
    index = {"format-version": 1, "transition-system": system | {"branch-probability-type": DOUBLE}}
    mdp = load(archive({"branch-to-probability.bin": packed("<f8", 1, 1)}, index))
    assert (mdp.transitions.toarray().tolist(), mdp.has_start) == ([[1, 0], [1, 0]], False)


@pytest.mark.parametrize(
    ("files", "index", "words"),
    [
        ({}, changed(time="stochastic"), "continuous time"),
        ({}, changed(**{"#observations": 2}), "observations"),
        ({}, changed(**{"branch-probability-type": {"type": "int"}}), "'int'"),
        ({}, changed(**{"#states": 2 * 10**9}), "limit"),
        ({}, changed(**{"#branches": 2 * 10**9}), "does not hold"),
        ({}, changed(**{"#choices": 2 * 10**9}), "does not rise"),
        ({}, INDEX | {"format-version": 2}, "version 2"),
        ({"branch-to-target.bin": packed("<u8", 2, 1, 0, 3)}, INDEX, "state 3 of 3"),
        ({"branch-to-target.bin": packed("<u8", 2, 1, 0, 2**32)}, INDEX, "limit"),
        ({"state-to-choices.bin": packed("<u8", 0, 2, 1, 3)}, INDEX, "does not rise"),
        ({"index.json": b"[" * 100_000}, INDEX, "not a whole UMB file"),
        ({"lpmdp-notes.json": b'{"states": ["one"]}'}, INDEX, "no longer fit"),
    ],
)
def test_faults(load, files, index, words):
    assert words in refusal(load, archive(FILES | files, index))


def test_an_archive_is_refused_by_what_it_claims(load):
    for kind, size in ((tarfile.REGTYPE, 4 << 30), (tarfile.XHDTYPE, 4 << 30), (tarfile.GNUTYPE_LONGNAME, 1 << 30)):
        member = tarfile.TarInfo("index.json")
        member.type, member.size = kind, size
        assert "limit" in refusal(load, gzip.compress(member.tobuf() + bytes(1 << 20)))
    assert "limit" in refusal(load, archive({f"{number}": b"" for number in range(10_000)}))
    checksum = bytearray(archive(mode="w:gz"))
    checksum[-6] ^= 1
    assert "cannot be unpacked" in refusal(load, bytes(checksum))


def test_damaged_files_are_read_or_refused(load):
    rng, accepted = np.random.default_rng(5), 0
    pieces, values = [b"", b"\0", b"\1", b"\xff", bytes(8)], [None, 0, -1, 1, 65, 10**30, 1.5, "x", [], {}, [3], True]
    for trial in range(600):
        files, index = dict(FILES), copy.deepcopy(INDEX)
        if trial % 3 == 1:
            name = rng.choice(list(files))
            files[name] = mutated(files[name], rng, pieces)
        elif trial % 3 == 2:
            parent = index
            while True:
                key = rng.choice(list(parent)) if isinstance(parent, dict) else rng.integers(len(parent))
                if not isinstance(parent[key], dict | list) or rng.random() < 0.15:
                    break
                parent = parent[key]
            parent[key] = values[rng.integers(len(values))]
        with suppress(ModelError):
            mdp = load(archive(files, index) if trial % 3 else mutated(archive(), rng, pieces))
            assert np.allclose(mdp.transitions.sum(axis=1), 1)
            accepted += 1
    assert 50 < accepted < 500
