import gzip
import tarfile

import numpy as np
import pytest
from models import best_values, described

from lpmdp import gallery
from lpmdp.errors import ModelError
from lpmdp.io import drn_body, read, tra_rows, write

TEXT = """// a comment
@type: MDP
@value_type: rational
@parameters

@reward_models
time fuel\x20
@nr_states
3
@nr_choices
6
@model
state 0 [1, 0] init "far away"
//[x=0]
\taction go [2, 1/2]
\t\t1 : 1/4
\t\t2 : 7.5e-1 // rest
\taction go [0, -1]
\t\t0 : 1
\taction __NOLABEL__
\t\t2:1
state 1 [0, 3] goal time
\taction __NOLABEL__ [0, 0]
\t\t0 : 1
state 2 goal
\taction stay [5, 0]
\t\t2 : 0.5
\t\t2 : 0.5
\taction go [0, 0]
\t\t1 : 1
"""


@pytest.fixture(params=["python", "compiled", "compiled in blocks"])
def load(request, tmp_path, monkeypatch):
    if "compiled" in request.param:
        monkeypatch.setattr(tra_rows, "_SMALL", 0)
        monkeypatch.setattr(tra_rows, "_COMPILED_FROM", 0)
    if "blocks" in request.param:
        monkeypatch.setattr(drn_body, "_BLOCK", 7)

    def load(text, name="model.drn", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(tmp_path / name, **options)

    return load


def test_meaning(load):
    pairs = [(0, "go"), (0, "go#2"), (0, 2), (1, 0), (2, "stay"), (2, "go")]
    assert described(load(TEXT)) == {
        "by outcome": {},
        "transitions": dict(zip(pairs, [{1: 0.25, 2: 0.75}, {0: 1}, {2: 1}, {0: 1}, {2: 1}, {1: 1}])),
        "endings": {pair: {} for pair in pairs},
        "metrics": {"time": dict(zip(pairs, [3, 1, 1, 0, 5, 0])), "fuel": dict(zip(pairs, [0.5, -1, 0, 3, 0, 0]))},
        "labels": {"far away": {0}, "goal": {1, 2}, "time_label": {1}},
        "terminal": set(),
        "start": {0: 1, 1: 0, 2: 0},
        "discount": None,
    }


def test_ways_of_saving(load):
    windows = "\ufeff" + TEXT.replace("\n", "\r\n").replace("\t", "  ").rstrip()
    for text in (windows, TEXT.replace("@nr_choices\n6\n", ""), TEXT.replace("rest", "café").encode("latin-1")):
        assert described(load(text)) == described(load(TEXT))
    assert described(load(gzip.compress(TEXT.encode()), "MODEL.DRN.GZ")) == described(load(TEXT))


def test_a_terminal_state_keeps_its_own_reward_only(load):
    mdp = load(TEXT, terminal="goal")
    assert mdp.metrics["fuel"][3:].tolist() == [3, 0, 0] and not mdp.metrics["time"][3:].any()


@pytest.mark.parametrize(("line", "reward", "metrics"), [(" ", "[2]", 1), ("", "[2]", 1), ("", "", 0), (" ", "", 1)])
def test_an_unnamed_reward_model(load, line, reward, metrics):
    mdp = load(f"@type: DTMC\n@reward_models\n{line}\n@nr_states\n1\n@model\nstate 0 {reward}\naction 0\n0 : 1")
    assert list(mdp.metrics) == ["reward"] * metrics


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("MDP", "CTMC", "Line 2.*CTMC"),
        ("rational", "parametric", "Line 3"),
        ("@parameters\n", "@parameters\np q", "Line 5.*parameters"),
        ("1 : 1/4", "1 : [0.1; 0.3]", "Line 16.*interval"),
        ("1 : 1/4", "1 : 1/0", "Line 16"),
        ("1 : 1/4", "1 : nan", "Line 16"),
        ("1 : 1/4", "1 : 0.35", r"state 0, action 'go' \(from line 15\) sum to 1.1"),
        ("1 : 1/4", "3 : 1/4", "Line 16.*0 to 2"),
        ("1 : 1/4", "1 1/4", "Line 16"),
        ("1 : 1/4", "9" * 40 + " : 1/4", "Line 16"),
        ("[2, 1/2]", "[2]", "Line 15.*2 reward models"),
        ("[2, 1/2]", "[2, 1/2", "Line 15"),
        ("state 1", "state 2", "Line 22.*Expected state 1"),
        ("\taction stay [5, 0]\n", "", "Line 26.*must follow"),
        ("\n3\n", "\n2000000000\n", "line 30 after 3 states.*2,000,000,000"),
        ("\n3\n", "\n99999999999\n", "Line 9"),
        ("\n6\n", "\n7\n", "6 choices"),
        ("time fuel", " ".join(map(str, range(300))), "Line 7.*limit"),
        ("@model\n", "", "Line 12"),
        ("// rest", "x" * (1 << 21), "Line 17 is longer"),
        ("// a comment", '// lpmdp states: ["a"]', "no longer fit"),
        ("// a comment", "// lpmdp states: " + "[" * 100_000, "line 1 is damaged"),
    ],
    ids=lambda value: value[:20],
)
def test_messages(load, old, new, message):
    with pytest.raises(ModelError, match=message):
        load(TEXT.replace(old, new))


def test_every_truncation_is_refused(load):
    for end in range(len(TEXT) - 1):
        with pytest.raises(ModelError, match=r"[Ll]ine \d+"):
            load(TEXT[:end])


def test_a_packed_file_that_swells_past_the_limit(tmp_path):
    (tmp_path / "swollen.drn.gz").write_bytes(gzip.compress(TEXT.encode() + b"0:0\n" * 2_000_000))
    with pytest.raises(ModelError, match="400 times"):
        read(tmp_path / "swollen.drn.gz")


def test_a_large_file_with_more_numbers_than_the_scanner_remembers(tmp_path):
    mdp = gallery.garnet(3000, 4, 20)
    write(mdp, tmp_path / "big.drn")
    copy = read(tmp_path / "big.drn")
    assert (copy.transitions != mdp.transitions).nnz == 0
    assert np.array_equal(copy.metrics["cost"], mdp.metrics["cost"])


def test_what_other_tools_see_is_the_same_problem(tmp_path):
    mdp, path = gallery.gridworld(), tmp_path / "grid.drn"
    write(mdp, path)
    path.write_text("".join(line for line in path.read_text().splitlines(True) if not line.startswith("//")))
    assert best_values(read(path), 0.9, sweeps=300) == pytest.approx(best_values(mdp, 0.9, sweeps=300))
    assert read(path).start.tolist() == mdp.start.tolist()


@pytest.mark.parametrize(
    ("declared", "given", "metrics"),
    [
        ("fuel  ", "[1, 2]", {"fuel": 1, "reward": 2}),
        (" fuel ", "[1, 2]", {"reward": 1, "fuel": 2}),
        ("fuel  reward ", "[1, 2, 3]", {"fuel": 1, "reward_": 2, "reward": 3}),
        ("fuel  time ", "[1, 2]", {"fuel": 1, "time": 2}),
    ],
)
def test_an_unnamed_reward_model_beside_named_ones(tmp_path, declared, given, metrics):
    text = f"@type: MDP\n@reward_models\n{declared}\n@nr_states\n1\n@model\nstate 0 {given}\naction a\n0 : 1\n"
    (tmp_path / "m.drn").write_text(text)
    assert {name: values[0] for name, values in read(tmp_path / "m.drn").metrics.items()} == metrics


def test_a_gzipped_tar_as_storm_packs_it(tmp_path):
    write(gallery.forest(), tmp_path / "m.drn.gz")
    with tarfile.open(tmp_path / "m.drn.gz") as archive:
        assert archive.getnames() == ["m.drn"]
        (tmp_path / "m.drn").write_bytes(archive.extractfile("m.drn").read())
    assert described(read(tmp_path / "m.drn")) == described(gallery.forest())
    with tarfile.open(tmp_path / "two.drn.gz", "w:gz") as archive:
        archive.add(tmp_path / "m.drn", "a.drn"), archive.add(tmp_path / "m.drn", "b.drn")
    with pytest.raises(ModelError, match="several files"):
        read(tmp_path / "two.drn.gz")
