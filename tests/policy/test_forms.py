import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from lpmdp import MDP, Discounted, Horizon, ModelError, evaluate, gallery, solve
from lpmdp.policy import Mixture
from lpmdp.policy.forms import as_policy

ROWS = [
    ("good", "run", "worn", 1, 0),
    ("good", "idle", "good", 1, 1),
    ("worn", "run", "broken", 1, 2),
    ("worn", "service", "good", 1, 9),
    ("broken", "replace", "scrap", 1, 10),
]
COLUMNS = ["state", "action", "next_state", "probability", "cost"]
PLANT = MDP.from_table(pd.DataFrame(ROWS, columns=COLUMNS), terminal="scrap")
MIXED = {"good": {"run": 1.0}, "worn": {"run": 0.25, "service": 0.75}, "broken": {"replace": 1.0}}
MATRIX = np.array([[1, 0, 0, 0], [0.25, 0, 0.75, 0], [0, 0, 0, 1], [0, 0, 0, 0]])


def played(policy):
    return {state: policy[state] for state in MIXED}


@pytest.mark.parametrize(
    "form",
    [
        MIXED,
        {"worn": MIXED["worn"], "good": "run", "scrap": "anything"},
        MIXED.__getitem__,
        ["run", MIXED["worn"], "replace", None],
        MATRIX,
        dict(zip(PLANT.states, MATRIX)),
        pd.Series([1, 0.25, 0.75], pd.MultiIndex.from_tuples([PLANT.pairs[k] for k in (0, 2, 3)], names=COLUMNS[:2])),
        MATRIX.tolist(),
        [tuple(row) for row in MATRIX],
        np.where(MATRIX + np.eye(4, k=1) * [[1], [0], [0], [0]] > 0, MATRIX, np.nan),
        sp.csr_array(MATRIX),
        [1, 0, 0.25, 0.75, 1, 0],
        pd.DataFrame(MIXED).T,
        pd.DataFrame(MATRIX),
        pd.Series({"worn": MIXED["worn"], "good": "run"}),
        pd.DataFrame(
            {"State": ["worn ", "good", "worn"], "Action": ["run", "run", "service"], "Prob": ["25%", 1, "3/4"]}
        ),
        pd.DataFrame(
            {"state": ["good", "worn", "worn"], "action": ["run", "run", "service"], "probability": [1, 0.25, 0.75]}
        ).set_index(["state", "action"]),
    ],
)
def test_every_form_means_the_same(form):
    assert played(as_policy(PLANT, form)) == MIXED


@pytest.mark.parametrize(
    "form",
    [
        ["idle", "service", "replace", "?"],
        np.array(["idle", "service", "replace", ""]),
        np.array([1, 2, 3, -1]),
        {"good": 1, "worn": 2},
        np.array([1.0, 2, 3, np.nan]),
        pd.Series(["service", "idle", None, "replace"], index=["worn", "good", "scrap", "broken"]),
        pd.DataFrame({"state": ["worn", "good", "scrap"], "action": ["service", "idle", None]}),
    ],
)
def test_one_action_for_each_state(form):
    assert as_policy(PLANT, form).actions[:3] == ["idle", "service", "replace"]


def test_numbers_are_names_before_they_are_positions():
    mdp = MDP.from_pairs([[1.0], [1.0]], [0, 0], [0, 1], [5, 7], actions=[1, 2])
    assert evaluate(mdp, [1], Discounted(0)).measure("reward") == 5
    with pytest.raises(ModelError, match="no action 0"):
        as_policy(mdp, [0])


def test_tuples_as_actions():
    mdp = MDP.from_arrays([np.eye(3)] * 2, actions=[(0, 2), (2, 0)])
    wanted = [(2, 0), (0, 2), (2, 0)]
    assert as_policy(mdp, wanted).actions == as_policy(mdp, np.array(wanted)).actions == wanted


def test_periods():
    plan = [["run", "run", "replace", None], ["idle", "service", "replace", None]]
    table = pd.DataFrame(
        [(t, s, a) for t in (1, 0) for s, a in zip(MIXED, plan[t])], columns=["period", "state", "action"]
    )
    stacked = as_policy(PLANT, plan, 2).probabilities
    for form in (
        plan,
        table,
        stacked,
        lambda state, period=0: plan[period][PLANT.state_index(state)],
        lambda state, t: plan[t][PLANT.state_index(state)],
        [dict(zip(MIXED, p)) for p in plan],
    ):
        assert evaluate(PLANT, form, Horizon(2), start="good").measure("cost") == 9
        assert evaluate(PLANT, form, Horizon(2), start="worn").measure("cost") == 12


def test_what_could_be_two_policies_is_refused():
    mdp = MDP.from_arrays([np.eye(2), np.eye(2)], action_axis=0)
    with pytest.raises(ModelError, match="could be probabilities by state and action or a policy for each period"):
        as_policy(mdp, [[1, 0], [1, 0]], 2)
    assert as_policy(mdp, [[1, 1], [0, 0]], 2).actions == [[1, 1], [0, 0]]
    assert as_policy(mdp, [[1, 0], [1, 0]], 3).actions == [0, 0]


def test_a_policy_follows_its_names_to_another_model():
    policy = as_policy(PLANT, MIXED)
    shuffled = MDP.from_table(pd.DataFrame(ROWS[::-1], columns=COLUMNS), terminal="scrap")
    dearer = PLANT.replace(metrics={"cost": 2 * PLANT.metrics["cost"]})
    cost = evaluate(PLANT, policy, Discounted(0.9), start="good").measure("cost")
    assert evaluate(shuffled, policy, Discounted(0.9), start="good").measure("cost") == pytest.approx(cost)
    assert evaluate(dearer, policy, Discounted(0.9), start="good").measure("cost") == pytest.approx(2 * cost)
    both = Mixture([0.5, 0.5], [policy, policy])
    assert evaluate(dearer, both, Discounted(0.9), start="good").measure("cost") == pytest.approx(2 * cost)


def test_a_solution_stands_for_its_policy():
    solution = solve(PLANT, Horizon(3))
    assert as_policy(PLANT, solution, 3) is solution.policy
    for periods in (None, 2, 4):
        with pytest.raises(ModelError, match=r"Horizon\(3\)"):
            as_policy(PLANT, solution.policy, periods)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"good": "run"}, "no action for state 'worn'"),
        ({"good": "run", "wron": "run"}, "Did you mean 'worn'"),
        ({"good": "run", "worn": "servce"}, "state 'worn'.*Did you mean 'service'"),
        ({"good": "service", "worn": "run"}, "'service' in state 'good'.*It has 'run' and 'idle'"),
        ({"good": {"run": 0.5}, "worn": "run"}, "'good' sum to 0.5"),
        ({"good": {"run": 1.5, "idle": -0.5}, "worn": "run"}, "'idle' the probability -0.5"),
        ({"good": {"run": np.nan, "idle": 1}, "worn": "run"}, "probability nan"),
        ({"good": ["run"], "worn": "run"}, "no action"),
        (["run", None, "replace", None], "no action for state 'worn'"),
        (np.full((4, 4), 0.25), "no such action"),
        (["run"] * 3, r"shape \(3,\)"),
        ([], r"shape \(0,\)"),
        ("policy.csv", "read_policy"),
        (None, "not a policy"),
        (lambda state, period: "run", "under Horizon"),
        (as_policy(PLANT, MIXED).controller(), "controller"),
        (as_policy(gallery.forest(), [0] * 3), "another model"),
        (as_policy(gallery.forest(4), [0] * 4), "another model"),
        (pd.DataFrame({"state": ["good"], "move": ["run"]}), "no column 'action'"),
        (pd.DataFrame({"state": ["good", "good", "worn"], "action": ["run", "idle", "run"]}), "sum to 2"),
        (pd.DataFrame({"state": ["good"], "action": ["run"], "probabilty": [0.5]}), "meant for 'probability'"),
        (pd.DataFrame({"state": ["good"], "action": ["run"], "period": [1]}), "Count from 0"),
    ],
)
def test_bad_policies(form, message):
    with pytest.raises(ModelError, match=message):
        as_policy(PLANT, form)


def test_bad_mixture():
    with pytest.raises(ModelError, match="sum of 1"):
        Mixture([0.5, 0.6], [as_policy(PLANT, MIXED)] * 2)
