import random
import re
import tracemalloc

import numpy as np
import pytest

from lpmdp.errors import ModelError
from lpmdp.gallery.pomdps import corridor, tiger
from lpmdp.io import read, write
from lpmdp.model import MDP
from lpmdp.pomdp import POMDP

MACHINE = """\
# A machine that wears out
discount: 0.9
values: cost
states: good worn
actions: run fix
observations: quiet noisy
start: 0.75 0.25

T: run
0.8 0.2
0 1
T: fix : * reset
O: * : good
0.9 0.1
O: * : worn uniform
R: run : * : worn : noisy 10
R: fix : * : * : * 3
"""


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        path = tmp_path / "model.pomdp"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(path, **options)

    return load


def contents(model):
    mdp = getattr(model, "mdp", model)
    seen = (list(model.observations), model.sensor.toarray().tolist()) if model is not mdp else None
    numbers = mdp.transitions.toarray().tolist(), {name: values.tolist() for name, values in mdp.metrics.items()}
    return list(mdp.pairs), numbers, mdp.start.tolist(), mdp.has_start, mdp.discount, seen


def test_reads_the_right_numbers(load):
    assert contents(load(MACHINE)) == (
        [("good", "run"), ("good", "fix"), ("worn", "run"), ("worn", "fix")],
        ([[0.8, 0.2], [0.75, 0.25], [0, 1], [0.75, 0.25]], {"cost": [1, 3, 5, 3]}),
        [0.75, 0.25],
        True,
        0.9,
        (["quiet", "noisy"], [[0.9, 0.1], [0.5, 0.5]] * 2),
    )


@pytest.mark.parametrize(
    "text",
    [
        MACHINE.replace("\n", "\r\n"),
        MACHINE.replace("\n", "\r"),
        "\ufeff" + MACHINE.rstrip(),
        MACHINE.replace(" ", "\t\xa0"),
        MACHINE.replace(" : ", ":").replace(": ", ":"),
        MACHINE.split("\n", 1)[1].replace("\n", " "),
        MACHINE.replace("wears", "w\xe9ars: T:").encode("latin-1"),
        MACHINE.replace("noisy 10", "noisy : 1e1").replace("worn uniform", "1 : uniform").replace("0.2\n", "+.2\n"),
        MACHINE.replace("states:", "States :").replace("cost", "Costs").replace("R:", "r:"),
        MACHINE.replace("start: 0.75 0.25", "") + "start: 0.75 0.25",
    ],
)
def test_spelling_changes_nothing(load, text):
    assert contents(load(text)) == contents(load(MACHINE))


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("", [1 / 3] * 3),
        ("start: uniform", [1 / 3] * 3),
        ("start: 1", [0, 1, 0]),
        ("start: 0 0 1", [0, 0, 1]),
        ("start: R", [0, 0, 1]),
        ("start: T O", [0.5, 0.5, 0]),
        ("start include: 0 R", [0.5, 0, 0.5]),
        ("start exclude: T", [0, 0.5, 0.5]),
    ],
)
def test_starts_among_states_named_like_keywords(load, line, start):
    mdp = load(f"actions: 1 states: T O R {line} T: * identity R: 0 : R : R : * -.5")
    assert mdp.start.tolist() == start
    assert mdp.metrics["reward"].tolist() == [0, 0, -0.5]


def test_options_leave_reset_alone(load):
    mdp = load(MACHINE, start="worn", labels={"bad": "worn"}, metrics={"time": 1}, discount=0.5).mdp
    assert (mdp.start.tolist(), list(mdp.labels), list(mdp.metrics)) == ([0, 1], ["bad"], ["cost", "time"])
    assert (mdp.discount, mdp.transitions.toarray()[1].tolist()) == (0.5, [0.75, 0.25])


@pytest.mark.parametrize("seed", range(40))
def test_later_entries_overwrite_as_in_dense_arrays(load, seed):
    draw = np.random.default_rng(seed)
    tables = {"T": np.full((2, 3, 3), 1 / 3), "O": np.full((2, 3, 2), 1 / 2), "R": np.zeros((2, 3, 3, 2))}
    lines = ["states: 3 actions: 2 observations: 2 start: 0.5 0 0.5 T: * uniform O: * : * : * 0.5"]

    def enter(letter, index, values, word=None):
        tables[letter][tuple(slice(None) if i == "*" else i for i in index)] = values
        lines.append(f"{letter}: {' : '.join(map(str, index))} {word or ' '.join(map(str, np.ravel(values)))}")

    for letter in draw.choice(list("TTORR"), 14):
        shape = tables[letter].shape
        index = ["*" if draw.random() < 0.4 else draw.integers(n) for n in shape[: len(shape) - draw.integers(3)]]
        if letter == "R":
            enter("R", index, draw.integers(-2, 3, shape[len(index) :]))
        elif len(index) == 3:
            enter(letter, [*index[:2], "*"], 0)
            enter(letter, index, 1 / shape[2] if index[2] == "*" else 1)
        elif letter == "T" and draw.random() < 0.5:
            enter("T", index, *[(np.eye(3), "identity"), ([0.5, 0, 0.5], "reset")][len(index) - 1])
        else:
            enter(letter, index, draw.multinomial(4, np.ones(shape[2]) / shape[2], shape[len(index) : 2]) / 4)
    model = load("\n".join(lines))
    assert model.moves.toarray() == pytest.approx(tables["T"].reshape(6, 3))
    assert model.sensor.toarray() == pytest.approx(tables["O"].reshape(6, 2))
    assert model.mdp.metrics["reward"] == pytest.approx(np.einsum("ast,atz,astz->sa", *tables.values()).ravel())


def test_wildcards_are_not_expanded(load):
    text = (
        "states: 20000 actions: 2 observations: 20000 T: * uniform T: * identity O: *:*:7 1 R: *:*:*:* 1 R: 1:*:*:7 2"
    )
    assert load(text).mdp.metrics["reward"].tolist() == [1, 2] * 20000


@pytest.mark.parametrize(
    "text",
    [
        "states: 10000000 actions: 2 T: 0 : 0 : 0 1",
        "states: 10000000 actions: 2 T: 0 1 0",
        "states: 10000000 actions: 10000000 T: * identity",
        "states: 99999999999999999999999 actions: 1",
        "states: 20000 actions: 1 T: * uniform",
        "states: 20000 actions: 1 observations: 20000000 T: * identity O: * uniform",
    ],
)
def test_false_or_huge_sizes_take_no_memory(load, text):
    load(MACHINE)
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match="line 1"):
            load(text)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: The file is empty"),
        (MACHINE.encode("utf-16"), "line 1: .*UTF-8"),
        ("state,action\n0,1\n", "line 1: Expected a keyword"),
        (MACHINE.replace("0.8 0.2", "0.9 0.2"), "line 10: .*'run', state 'good' sum to 1.1"),
        (MACHINE.replace("0.8 0.2", "0,8 0,2"), "line 10: Expected a number, not '0,8'"),
        (MACHINE.replace("0.8 0.2", "1.2 -0.2"), "line 10: .*negative"),
        (MACHINE.replace("0.8 0.2", "nan 0.2"), "line 10: Expected a number"),
        (MACHINE.replace("0 1\n", "0\n"), "line 9: .*3 numbers, but needs 4"),
        (MACHINE.replace("* : worn :", "* : wron :"), "line 16: .*Did you mean 'worn'"),
        (MACHINE.replace("* : worn :", "* : 2 :"), "line 16: .*from 0 to 1"),
        (MACHINE.replace("values", "vlaues"), "line 3: .*Did you mean 'values:'"),
        (MACHINE.replace("good worn", "good good"), "line 4: Two states"),
        (MACHINE.replace("good worn", "1 2"), "line 4: .*cannot name"),
        (MACHINE.replace("0.75 0.25", "0.75 0.5"), "line 7: .*sum to 1.25"),
        (MACHINE.replace("0.9\n", "90\n"), "line 2: The discount is 90"),
        (MACHINE.replace("observations: quiet noisy", ""), "line 13: .*no 'observations:'"),
        (MACHINE + "states: 2", "line 18: .*second time"),
        (MACHINE[: MACHINE.index("O: * : worn")], "line 14: "),
        (MACHINE[:-2], "line 17: .*0 numbers"),
        (MACHINE[:-4], "line 17: .*cut short"),
    ],
)
def test_bad_files_name_the_line(load, text, message):
    with pytest.raises(ModelError, match=message):
        load(text)


def test_fuzzing_gives_a_model_or_a_model_error(load):
    draw, outcomes = random.Random(0), set()
    words = MACHINE.split("\n", 1)[1].replace(":", " : ").split()
    pool = [*words, "identity", "include", "exclude", "-1", "1e999", "1e308", "9" * 5000, "²", "\0", "#", "2", "\n"]
    for _ in range(1500):
        mutant = list(words)
        for _ in range(draw.randint(1, 3)):
            place = draw.randrange(len(mutant) + 1)
            mutant[place : place + draw.choice([0, 1, 1, 2, 4, 99])] = draw.choices(pool, k=draw.randint(0, 2))
        try:
            outcomes.add(type(load(" ".join(mutant))))
        except ModelError:
            outcomes.add(ModelError)
    assert outcomes >= {POMDP, ModelError}


def random_model(seed):
    draw = np.random.default_rng(seed)
    states, actions, observations = draw.integers(1, 5, 3)

    def names(count):
        words = ["T", "O", "R", "uniform", "reset", "identity", "start", "include", "양호", "a-1", "1a", "nan"]
        return draw.choice(words, count, replace=False).tolist() if draw.random() < 0.6 else None

    def rows(*shape):
        return draw.dirichlet(np.full(shape[-1], 0.05), shape[:-1])

    paid = draw.normal(size=(states, actions)) * draw.choice([0, 1e-200, 1, 1e200])
    options = {
        "metrics": [{}, {"reward": paid}, {"cost": paid}][seed % 3],
        "discount": [None, 1, 0.1 + 0.2][seed % 5 % 3],
    }
    options |= {"states": names(states), "actions": names(actions), "start": rows(states) if seed % 4 else None}
    mdp = MDP.from_arrays(rows(actions, states, states), action_axis=0, **options)
    return POMDP(mdp, rows(actions, states, observations), names(observations)) if seed % 2 else mdp


@pytest.mark.parametrize("model", [tiger(), corridor(), *map(random_model, range(60))], ids=lambda _: "")
def test_round_trip_is_exact(tmp_path, model):
    write(model, tmp_path / "model.POMDP")
    assert contents(read(tmp_path / "model.POMDP")) == contents(model)
    assert follows_the_grammar((tmp_path / "model.POMDP").read_text())


def follows_the_grammar(text):
    """Whether this is in the part of pomdp-solve's grammar that has one number in each entry."""
    reserved = (
        "discount|values|states|actions|observations|T|O|R|uniform|identity|reward|cost|start|include|exclude|reset"
    )
    name, number = rf"(?!(?:{reserved})\s)[A-Za-z][\w-]*", r"\d+(?:\.\d*)?(?:e[+-]?\d+)?"
    names, item, hidden = rf"(?:\d+|{name}(?: {name})*)", rf"(?:\d+|\*|{name})", "\nobservations:" in text
    start = rf"{number}(?: {number})*" if hidden else rf"(?:\d+|{name})"
    entry = rf"(?:[TO]: {item}(?: : {item}){{2}} {number}|R: {item}(?: : {item}){{{2 + hidden}}} -?{number})"
    whole = rf"discount: {number} values: (?:reward|cost) states: {names} actions: {names} "
    whole += rf"(?:observations: {names} )?(?:start: {start} )?(?:{entry} )*"
    return re.fullmatch(whole, " ".join(re.sub("#.*", "", text).split()) + " ", re.ASCII)


@pytest.mark.parametrize(
    "names", [["start", "reset"], ["v1.2", "2nd"], ["T", "é"], [(0, 0), "a b"], [1, 0], ["a", "b"]]
)
@pytest.mark.parametrize("start", [None, [0, 1], [0.25, 0.75]])
def test_what_the_grammar_lacks_is_kept_in_comments(tmp_path, names, start):
    mdp = MDP.from_arrays([np.eye(2)] * 2, states=names, actions=names, start=start)
    for model in (POMDP(mdp, np.eye(2), names), mdp):
        write(model, path := tmp_path / "model.mdp")
        assert follows_the_grammar(path.read_text()) and contents(read(path)) == contents(model)
    assert not follows_the_grammar(path.read_text().replace("actions: ", "actions: start "))
    path.write_text(path.read_text().replace("discount: 1.0", "discount: 0.5") + "R: * : * : * 3")
    assert (read(path).discount, list(read(path).metrics)) == (0.5, ["reward"])


def test_terminal_states_become_idle_loops(tmp_path):
    write(MDP.from_pairs([[0.5, 0.5], [0, 1]], [0, 0], [0, 1], [1, 2], terminal=[1]), tmp_path / "model.mdp")
    _, numbers, start, *_ = contents(read(tmp_path / "model.mdp"))
    assert (numbers, start) == (([[0.5, 0.5], [0, 1], [0, 1], [0, 1]], {"reward": [1, 2, 0, 0]}), [1, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": {"goal": [1]}}, "the label 'goal'"),
        ({"metrics": {"reward": 1, "cost": 2}}, "the metric 'cost'"),
        ({"metrics": {"reward": [0, 5]}, "terminal": [1]}, "what 'reward' pays"),
        ({"available": [[True, True], [True, False]]}, "a state that lacks"),
    ],
)
def test_what_cannot_be_held_is_refused_and_the_old_file_stays(tmp_path, options, message):
    path = tmp_path / "model.mdp"
    path.write_text("old")
    with pytest.raises(ModelError, match=f"cannot hold {message}"):
        write(MDP.from_arrays([np.eye(2)] * 2, **options), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def ring_lines(n):
    cells = [f"T: go : {s} : {(s + k) % n} {p}" for s in range(n) for k, p in ((1, 0.25), (2, 0.75))]
    return [f"states: {n}", "actions: go", *cells, *(f"R: * : {s} : * {s}e-1" for s in range(n))]


@pytest.mark.parametrize("n", [3, 5, 20, 3000])
def test_a_long_run_of_cells_keeps_its_order(tmp_path, n):
    lines = ring_lines(n)
    lines[n + 2 : n + 2] = ["T: go : 0 : 1 0.5", "T: go : 0 : 2 0.5", "R: go : 1 : * 99", "discount: 0.5"]
    (path := tmp_path / "ring.mdp").write_text("\n".join(lines))
    mdp = read(path)
    expected = sum(p * np.roll(np.eye(n), k, axis=1) for k, p in ((1, 0.25), (2, 0.75)))
    expected[0, 1:3] = 0.5
    assert (mdp.transitions.toarray() == expected).all()
    assert mdp.metrics["reward"] == pytest.approx(np.arange(n) / 10)
    assert mdp.discount == 0.5


@pytest.mark.parametrize(
    "fault",
    [
        "go : 30 : 31 nan",
        "go : 30 : 31 1_0",
        "go : 30 : 31 -0.25",
        "go : 30 : 31 1e999",
        "go : 30 : 500 0.25",
        "og : 30 : 31 0.25",
        "go : 30 : 31",
        "go : 30 : : 0.25",
        "go : 30 : 31 1e",
    ],
)
def test_a_fault_in_a_long_run_of_cells_is_named_by_its_line(tmp_path, fault):
    lines = ring_lines(100)
    lines[62] = f"T: {fault}"
    (path := tmp_path / "ring.mdp").write_text("\n".join(lines))
    with pytest.raises(ModelError, match="line 63"):
        read(path)
