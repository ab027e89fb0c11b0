import pickle
from collections import namedtuple

import numpy as np
import pytest

from lpmdp import MDP, ModelError, as_policy
from lpmdp.model.names import Names

Machine = namedtuple("Machine", "mode age")


def ring(states, actions=("stay",)):
    return MDP.from_arrays({action: np.roll(np.eye(len(states)), 1, 1) for action in actions}, states=states)


@pytest.mark.parametrize("seed", range(6))
def test_coded_names_are_the_tuples_that_they_stand_for(seed):
    rng = np.random.default_rng(seed)
    domains = [["b", "a", "c"], range(9, 0, -2), [0.5, 2, -1], [True, False]] * (1 if seed % 2 else 20)
    rows = rng.permutation(np.unique(rng.integers(list(map(len, domains)), size=(900, len(domains))), axis=0))
    absent, rows = rows[0], rows[1:]
    variables = {f"v{k}": (values, rows[:, k]) for k, values in enumerate(domains)}
    tuples = [tuple(values[code] for values, code in zip(domains, row)) for row in [*rows, absent]]
    for position in rng.integers(len(rows), size=20):
        names = Names.of_variables(variables)
        assert names.index(tuples[position]) == position
        assert repr(names[position]) == repr(tuples[position])
        assert tuples[-1] not in names
        assert "values" not in vars(names)
    assert ("z", *tuples[0][1:]) not in names
    assert names.indices(tuples[:-1]).tolist() == list(range(len(rows)))
    assert repr(list(pickle.loads(pickle.dumps(names)))) == repr(tuples[:-1])
    assert names.column("v2").tolist() == [state[2] for state in tuples[:-1]]


def test_named_tuples_give_variables_and_stay_the_users_own():
    mdp = ring([("up", 2), Machine("down", np.int64(0)), Machine("up", 1)])
    assert mdp.variables == ("mode", "age")
    assert type(mdp.states[1]) is Machine
    assert [mdp.states.variable(name).values for name in mdp.variables] == [("up", "down"), (0, 1, 2)]
    assert mdp.pairs.mention(0) == "state (mode='up', age=2), action 'stay'"
    assert "variables: mode, age" in repr(mdp)


@pytest.mark.parametrize("other", ["dead", ("up",), namedtuple("Other", "a b")(1, 2)])
def test_states_of_different_kinds_have_no_variables(other):
    assert ring([Machine("up", 0), other]).variables == ring([other, Machine("up", 0)]).variables == ()


@pytest.mark.parametrize(
    ("state", "advice"),
    [
        (("up", 12), "age takes 10 values from 0 to 9, but not 12"),
        (("on", 1), "mode takes the values 'up' and 'down', but not 'on'"),
        (("down", 1), "not together"),
        (3, r"tuple of mode, age, such as \('up', 0\)"),
    ],
)
def test_an_unknown_state_names_the_variable(state, advice):
    with pytest.raises(ModelError, match=advice):
        ring([*(Machine("up", age) for age in range(10)), Machine("down", 0)]).state_index(state)


def test_a_sole_variable_is_named_by_its_bare_value():
    mdp = ring(Names.of_variables({"jobs": (range(5, 8), [2, 1, 0])})).replace(start=5)
    assert mdp.start.tolist() == [0, 0, 1]


def test_states_and_actions_may_be_given_by_variable():
    states = [Machine(mode, age) for mode in ("up", "down") for age in range(2)]
    mdp = ring(states, [Machine("up", 0), Machine("up", 1)])
    changed = mdp.replace(start={"age": 1, "mode": "up"}, labels={"broken": {"mode": "down"}})
    assert changed.start.tolist() == [0, 1, 0, 0] and changed.labels["broken"].tolist() == [0, 0, 1, 1]
    policy = as_policy(mdp, lambda state: {"mode": "up", "age": state.age})
    assert policy[{"mode": "down", "age": 1}] == {("up", 1): 1}
    for options, message in [
        ({"start": {"mode": "up"}}, "lacks 'age'"),
        ({"start": {"mod": "up", "age": 0}}, "Did you mean 'mode'"),
        ({"start": {"mode": "up", "age": 7}}, "age takes the values 0 and 1, but not 7"),
        ({"labels": {"broken": {"mode": "Down"}}}, "No state has {'mode': 'Down'}, for label 'broken'"),
    ]:
        with pytest.raises(ModelError, match=message):
            mdp.replace(**options)
