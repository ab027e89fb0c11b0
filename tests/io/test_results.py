import json

import numpy as np
import pytest
from situations import QUESTIONS, machine, solved

from lpmdp import MDP, Discounted, ModelError, evaluate, expected, gallery, solve
from lpmdp.io.results import read_policy, read_q, read_values, write_result


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".json", ".parquet"])
@pytest.mark.parametrize("name", QUESTIONS)
def test_what_is_written_reads_back(tmp_path, name, suffix):
    solution, path = solved(name), tmp_path / f"plan{suffix}"
    mdp = solution.mdp
    write_result(solution, path)
    policy = read_policy(mdp, path)
    assert type(policy) is type(solution.policy)
    again = evaluate(mdp, policy, solution.criterion)
    assert again.pair_occupancy == pytest.approx(solution.pair_occupancy)
    assert again.measure("reward") == pytest.approx(solution.objective)
    if hasattr(policy, "probabilities"):
        assert (read_values(mdp, path) == solution.values[: solution.criterion.periods]).all()
        assert (read_q(mdp, path)[..., mdp.pair_state, mdp.pair_action] == solution.pair_q).all()


def test_json_has_no_bare_infinity(tmp_path):
    write_result(solved("infinite"), tmp_path / "plan.json")
    record = json.loads((tmp_path / "plan.json").read_text(), parse_constant=pytest.fail)
    assert record["policy"]["value"] == [0, "-Infinity"]


def test_an_evaluation_is_written_as_its_table(tmp_path):
    write_result(evaluate(machine(), ["run", "fix"], Discounted(0.9)), tmp_path / "plan.json")
    assert read_policy(machine(), tmp_path / "plan.json").actions == ["run", "fix"]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (
            "p.csv",
            '\ufeffMy plan\r\nState;Action;Probability\r\n"(0,0)";right;1\r\n\r\n0, 1;up;0,25\r\n(0, 1); right ;75%',
        ),
        ("p.json", '{"(0, 0)": "right", "0,1": {"up": 0.25, "right": 0.75}}'),
        ("p.json", "[[0, 1, 0, 0], [0.25, 0.75, 0, 0], [0, 0, 0, 0]]"),
        (
            "p.json",
            '[{"state": [0, 0], "action": "right", "probability": 1}, {"state": [0, 1], "action": "up", '
            '"probability": 0.25}, {"state": [0, 1], "action": "right", "probability": 0.75}]',
        ),
    ],
)
def test_policies_as_people_write_them(tmp_path, file, text):
    (tmp_path / file).write_text(text, "utf-8")
    policy = read_policy(gallery.gridworld(["S.G"]), tmp_path / file)
    assert policy[0, 0] == {"right": 1} and policy[0, 1] == {"up": 0.25, "right": 0.75}


def test_values_follow_their_names(tmp_path):
    (tmp_path / "v.csv").write_text("State,Value\nworn,-inf\ngood,2.5\n")
    (tmp_path / "v.json").write_text('{"worn": "-Infinity", "good": 2.5}')
    np.save(tmp_path / "v.npy", [2.5, -np.inf])
    for file in tmp_path.iterdir():
        assert read_values(machine(), file).tolist() == [2.5, -np.inf]


@pytest.mark.parametrize(
    ("read", "file", "text", "message"),
    [
        (read_policy, "p.csv", "state,action\ngood,run\nwron,fix", "p.csv: In line 3.*Did you mean 'worn'"),
        (read_policy, "p.csv", "state,action\ngood,run\nworn,", "no action for state 'worn'"),
        (read_policy, "p.csv", "state,action,probability\ngood,run,1\nworn,fix,often", "line 3"),
        (read_policy, "p.json", '{"good": ', "line 1"),
        (read_policy, "p.json", "[" * 100_000, "holds no table"),
        (read_policy, "p.json", "3", "holds no table"),
        (read_policy, "p.npy", "text", "holds no table"),
        (read_policy, "p.doc", "", "does not show the format"),
        (read_values, "v.csv", "state,value\ngood,1", "no value for state 'worn'"),
        (read_values, "v.csv", "state,value\ngood,1\nworn,2\ngood,3", "line 4"),
        (read_q, "q.csv", "state,action,q\ngood,run,1\nworn,run,2", "state 'worn', action 'fix'"),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str) else "",
)
def test_bad_files(tmp_path, read, file, text, message):
    (tmp_path / file).write_text(text)
    with pytest.raises(ModelError, match=message):
        read(machine(), tmp_path / file)


@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_a_ratio_has_no_value_at_the_end(tmp_path, suffix):
    trip = MDP.from_arrays({"go": [[0, 1], [0, 1]]}, metrics={"cost": [4, 0], "days": [2, 0]}, start=0, terminal=1)
    write_result(solve(trip, Discounted(0.5), minimize=expected("cost") / expected("days")), tmp_path / f"plan{suffix}")
    assert read_values(trip, tmp_path / f"plan{suffix}").tolist() == [2, 0]
