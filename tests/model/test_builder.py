"""Models from variables, against `from_function` on the same rules one pair at a time."""

import pickle
from itertools import product

import numpy as np
import pytest

import lpmdp
from lpmdp import MDP, Average, Discounted, Horizon, ModelError, Total, by_period, expected, probability, solve
from lpmdp.backends import size
from lpmdp.model import builder, spaces, stepping
from lpmdp.model.draft import csr
from lpmdp.model.row_store import DistinctRowStore

VALUES = [range(4), range(-3, 9, 4), range(2, 5), [0.5, -1.0, 2.25], ["up", "down", "b"], [False, True], ["no", 1, 2]]


@pytest.fixture(params=["listed", "stored", "shared"])
def path(request, monkeypatch):
    """Makes a tiny model take the path of a large one, in many batches."""
    if request.param != "listed":
        monkeypatch.setattr(builder, "FEW_PAIRS", 1)
        monkeypatch.setattr(builder, "sample_of", lambda n, least: np.arange(0, n, 2))
        monkeypatch.setattr(builder, "LEAST_SHARING", 0 if request.param == "shared" else np.inf)
        monkeypatch.setattr(builder, "BATCH", 7)
        monkeypatch.setattr(spaces, "BATCH", 5)
        monkeypatch.setattr(spaces, "_SPARSE", 1 if request.param == "shared" else 64)
        monkeypatch.setattr(spaces, "_MANY", 0 if request.param == "shared" else 10**6)
    return request.param


def twins(seed):
    """One random model from both constructors. Its rules are tables, indexed by the codes of the variables."""
    rng = np.random.default_rng(seed)
    states = {name: VALUES[k] for name, k in zip("xyz", rng.choice(len(VALUES), rng.integers(2, 4)))}
    actions = {name: VALUES[k] for name, k in zip("uv", rng.choice(len(VALUES), rng.integers(1, 3)))}
    listed = len(actions) == 1 and rng.random() < 0.5
    every, menu = list(product(*states.values())), list(product(*actions.values()))
    n, m, count = len(every), len(menu), rng.integers(1, 6)
    valid, terminal, allowed = rng.random(n) < 0.8, rng.random(n) < 0.2 * (seed % 2), rng.random((n, m)) < 0.7
    valid[:3], terminal[:3], allowed[np.arange(n), rng.integers(m, size=n)] = True, False, True
    kind = rng.integers(3 if seed % 3 else n * m, size=(n, m))  # pairs of one kind share a row
    chance = (
        rng.dirichlet(np.ones(count), n * m) * (rng.random((n * m, count)) < 0.7) + np.eye(count)[rng.integers(count)]
    )
    chance = (chance / chance.sum(axis=1, keepdims=True) * rng.choice([1, 1 + 1e-7]))[kind]
    arrival = np.where(chance > 0, rng.choice(np.flatnonzero(valid), (n * m, count))[kind], rng.integers(n, size=count))
    cost = np.where(chance > 0, rng.normal(size=(n, m, count)), np.nan)
    units, flat = rng.integers(-(10 ** rng.integers(12)), 300, (n, m, count)), rng.random((n, m))
    columns = {name: np.array([state[k] for state in every], object) for k, name in enumerate(states)}
    columns = {name: c if states[name] is VALUES[-1] else np.array(c.tolist()) for name, c in columns.items()}

    def number(names, given):
        if isinstance(given, lpmdp.model.variables.Arrays):
            return np.array([names.index(name) for name in zip(*(array.tolist() for array in given))])
        if isinstance(given, np.ndarray):
            return np.array([names.index((name,)) for name in given.tolist()])
        return names.index(given if isinstance(given, tuple) else (given,))

    def outcomes(s, a):
        i, j = number(every, s), number(menu, a)
        assert not terminal[i].any() and allowed[i, j].all()
        for k in range(count):
            paid = {"reward": cost[i, j, k], "flat": flat[i, j], "units": units[i, j, k]}
            yield chance[i, j, k], arrival[i, j, k], paid | ({"first": True} if k == 0 else {})

    options = {
        "labels": {"odd": lambda s: number(every, s) % 2 == 1},
        "terminal": lambda s: terminal[number(every, s)],
        "start": every[1],
        "metrics": {
            "by_state": lambda s: number(every, s),
            "by_pair": by_period([lambda s, a: flat[number(every, s), number(menu, a)], 2]),
        },
    }
    if seed % 4 == 0:
        options["metrics"]["moved"] = lambda s, a, t: number(every, t) - number(every, s)
        options["metrics"]["loss"] = lambda s, a, t, reward: reward < 0
    built = MDP.from_variables(
        lambda s, a: ((p, {name: c[t] for name, c in columns.items()}, paid) for p, t, paid in outcomes(s, a)),
        states=states,
        actions=actions["u"] if listed else actions,
        valid=lambda s: valid[number(every, s)],
        allowed=lambda s, a: allowed[number(every, s), number(menu, a)],
        **options,
    )
    names = menu if len(actions) > 1 else list(actions["u"])
    searched = MDP.from_function(
        lambda s, a: ((p, every[t], paid) for p, t, paid in outcomes(s, a)),
        states=[state for state, kept in zip(every, valid) if kept],
        actions=lambda s: [a for a, kept in zip(names, allowed[every.index(s)]) if kept],
        **options,
    )
    return built, searched, names


def facts(mdp):
    """Everything about each pair, whatever the order of the actions."""
    outcomes, rows, found = mdp.outcomes, mdp.transitions.toarray(), {}
    for i, (state, action) in enumerate(mdp.pairs):
        own = slice(*outcomes.offsets[i : i + 2])
        parts = [rows[i], outcomes.next_state[own], outcomes.probability[own]]
        parts += [outcomes.metrics[name][..., own] for name in sorted(outcomes.metrics)]
        ended = mdp.terminal[mdp.pair_state[i]]
        found[state, None if ended else action] = np.hstack(
            parts + [mdp.metrics[k][..., i] for k in sorted(mdp.metrics)]
        )
    return found


@pytest.mark.parametrize("seed", range(16))
def test_against_from_function(seed, path):
    built, searched, actions = twins(seed)
    assert built.states == searched.states and built.actions == actions and built.transitions.has_canonical_format
    assert built.transitions.data.all() and (built.transitions.indices.dtype, built.transitions.indptr.dtype) == (
        "i4",
        "i4",
    )
    for mdp in (built, pickle.loads(pickle.dumps(built)), built.replace(start=built.states[1])):
        mine, theirs = facts(mdp), facts(searched)
        assert mine.keys() == theirs.keys() and list(mdp.metrics) == list(searched.metrics)
        for pair, numbers in mine.items():
            assert numbers == pytest.approx(theirs[pair], rel=1e-12, abs=1e-14)
        assert (mdp.terminal == searched.terminal).all() and (mdp.start == searched.start).all()
        assert (mdp.labels["odd"] == searched.labels["odd"]).all()
        assert not (mdp.transitions.data.flags.writeable or mdp.outcomes.probability.flags.writeable)


def order_up_to(room=40, **options):
    """Pairs with the same stock after ordering share a row."""

    def step(s, a):
        for demand, p in enumerate([0.1, 0.2, 0.1, 0.15, 0.05, 0.1, 0.2, 0.1]):
            sold = np.minimum(a.level, demand)
            cost = 9 * (a.level > s.stock) + (a.level - sold) + 6 * (demand - sold)
            yield p, {"stock": a.level - sold}, {"cost": cost, "short": demand - sold}

    levels = range(room + 1)
    options |= {"allowed": lambda s, a: a.level >= s.stock, "start": {"stock": 9}}
    labels = {"empty": lambda s: s.stock == 0, "low": lambda s: s.stock == 2}
    return MDP.from_variables(step, states={"stock": levels}, actions={"level": levels}, labels=labels, **options)


QUESTIONS = [
    (Discounted(0.9), {}),
    (Discounted(0.9), {"limits": [expected("short") <= 0.5]}),
    (Discounted(0.9), {"method": "dual_lp"}),
    (Discounted(0.9), {"method": "gauss_seidel"}),
    (Horizon(5), {}),
    (Horizon(5), {"limits": [probability("empty") <= 0.2]}),
    (Average(), {}),
    (Average(), {"limits": [expected("short") <= 0.05]}),
    (Total("empty"), {}),
]


@pytest.mark.parametrize("terminal", [None, "low"])
@pytest.mark.parametrize("compiled", [False, True])
def test_shared_rows_give_the_answers_of_a_row_for_each_pair(compiled, terminal, monkeypatch):
    plain = order_up_to(terminal=terminal)
    questions = QUESTIONS[: 6 if terminal else None]
    answers = [solve(plain, criterion, minimize="cost", **question) for criterion, question in questions]
    monkeypatch.setattr(builder, "FEW_PAIRS", 1)
    monkeypatch.setattr(size, "SMALL_STATES", 0 if compiled else 1000)
    for (criterion, question), answer in zip(questions, answers):
        shop = order_up_to(terminal=terminal)
        assert plain.dynamics.row_number is None and shop.dynamics.stored.nnz < 8 * 41
        plan = solve(shop, criterion, minimize="cost", **question)
        assert plan.objective == pytest.approx(answer.objective, rel=1e-7)
        assert lpmdp.evaluate(shop, plan.policy, criterion).measure("cost") == pytest.approx(plan.objective, rel=1e-7)
        assert lpmdp.verify(plain, criterion, plan.proof, minimize="cost", limits=question.get("limits", []))
    plan = solve(shop, Discounted(0.9), minimize="cost")
    assert float(lpmdp.verify(shop, Discounted(0.9), plan.proof, minimize="cost", exact=True).lower) == pytest.approx(
        plan.objective
    )


@pytest.mark.parametrize("suffix", ["npz", "csv"])
def test_packed_outcomes_are_simulated_and_written(suffix, tmp_path, monkeypatch):
    plain = order_up_to()
    monkeypatch.setattr(builder, "FEW_PAIRS", 1)
    shop = order_up_to().replace(metrics={"twice": lambda s, a, t: 2 * t.stock, "short": None})
    lpmdp.write(shop, tmp_path / f"shop.{suffix}")
    stored = lpmdp.read(tmp_path / f"shop.{suffix}")
    assert sorted(stored.outcomes.metrics) == ["cost", "twice"]
    assert (stored.outcomes.metrics["cost"] == plain.outcomes.metrics["cost"]).all()
    runs = [lpmdp.simulate(mdp, lambda s: max(s.stock, 5), episodes=20, steps=9, seed=1) for mdp in (plain, shop)]
    assert (runs[0].totals("cost") == runs[1].totals("cost")).all()


def test_a_row_for_each_pair_is_made_only_on_demand():
    shop, short = order_up_to(300), expected("short")
    assert len(pickle.dumps(shop)) < 0.25 * 12 * shop.dynamics.n_entries + 32 * shop.n_pairs
    for criterion, limits in ((Discounted(0.9), []), (Discounted(0.9), [short <= 0.5]), (Horizon(3), [])):
        plan = solve(shop, criterion, minimize="cost", limits=limits)
        assert len(plan.to_frame()) and plan.q.size and plan.occupancy.any()
    assert "matrix" not in vars(shop.dynamics) and "_unpacked" not in vars(shop._structure.outcomes)
    assert (shop.dynamics.in_degrees() == (shop.transitions > 0).sum(axis=0)).all()


def test_rows_with_one_hash_are_told_apart():
    store = DistinctRowStore(3)
    rows = csr(
        np.array([1, 1e-30, 1, 2e-30, 1, 1, 1e-30]), np.array([0, 1, 0, 1, 0, 0, 1]), np.array([0, 2, 4, 5, 7]), 3
    )
    numbers = store.add(rows), store.add(rows[::-1])
    assert (store.matrix()[np.concatenate(numbers)].toarray() == rows.toarray()[[0, 1, 2, 3, 3, 2, 1, 0]]).all()
    assert numbers[0][0] == numbers[0][3] == numbers[1][0]


def counter(step, **options):
    return MDP.from_variables(
        step, **{"states": {"mode": ["on", "off"], "x": range(3)}, "actions": {"y": [0, 1]}} | options
    )


def stay(s, a):
    yield 1, {}


def test_short_forms(path):
    def step(s, a):
        mode, x = s
        assert a["y"] is a.y
        yield 0.25, (mode, 2 - x), a.y
        yield 0.5, s
        buffer = np.array(x)
        for value in range(x.max() + 1):  # as many outcomes as this batch needs, all in one array
            buffer[:] = value
            yield (value <= x) / (x + 1) / 4, {"x": buffer}, {"extra": buffer} if value else {}

    mdp = counter(step, start={"x": 2, "mode": "off"})
    pair = mdp.pair_index(("off", 2), 1)
    assert mdp.transitions.toarray()[pair] == pytest.approx(np.array([0, 0, 0, 4, 1, 7]) / 12)
    assert (mdp.metrics["reward"][pair], mdp.metrics["extra"][pair], mdp.start[5]) == pytest.approx((0.25, 0.25, 1))
    assert mdp.metrics["extra"][0] == 0 and mdp.variables == ("mode", "x")


def test_a_computed_value_may_miss_by_rounding():
    def step(s, a):
        yield 1, np.minimum(s.level + 0.1, 0.9)

    mdp = MDP.from_variables(step, states={"level": np.arange(10) / 10}, actions=["fill"], start=0.3)
    assert mdp.transitions.indices.tolist() == [*range(1, 10), 9] and mdp.start[3] == 1


def test_integers_beyond_float64_are_told_apart():
    mdp = counter(lambda s, a: [(1, {"x": s.x + 0})], states={"x": [2**60 + 1, 2**60]}, actions=["stay"])
    assert mdp.transitions.indices.tolist() == [0, 1]


def test_normalize_and_a_model_that_is_over(path):
    mdp = counter(lambda s, a: [(3, {}, 4), (1, {"x": 0}, 8)], normalize=True)
    assert mdp.transitions[[2]].data.tolist() == [0.25, 0.75] and (mdp.metrics["reward"] == 5).all()
    assert counter(stay, terminal=lambda s: True).transitions.nnz == 0


def in_place(s, a):
    x = s.x
    x += 1
    yield 1, {}


def endless(s, a):
    while True:
        yield 0, {}


FAULTS = [
    (
        lambda s, a: [(1, {"x": s.x + a.y})],
        {},
        r"\(mode='o\w+', x=2\), action 1, step.. sets 'x' to 3, which is not in range\(0, 3\)",
    ),
    (lambda s, a: [(1, {"x": s.x - 1})], {}, "x=0.*sets 'x' to -1"),
    (lambda s, a: [(1, {"x": s.x / 2})], {}, "x=1.*sets 'x' to 0.5"),
    (lambda s, a: [(1, {"x": np.nan})], {}, "sets 'x' to nan"),
    (lambda s, a: [(1, {"x": "on"})], {}, "sets 'x' to 'on'"),
    (lambda s, a: [(1, {"mode": "of"})], {}, "sets 'mode' to 'of', which is not among 'on' and 'off'"),
    (lambda s, a: [(1, {"x": 2})], {"valid": lambda s: s.x < 2}, r"leads to \(mode='on', x=2\), which is not `valid`"),
    (lambda s, a: [(1, {"mod": "on"})], {}, "no state variable 'mod'. Did you mean 'mode'"),
    (lambda s, a: [(1, {"x": s.y})], {}, "no state variable 'y'"),
    (lambda s, a: [(1, {"x": np.zeros(40)})], {}, r"shape \(40,\) for the next 'x'"),
    (lambda s, a: [(1, {}, {"cost": s.x[:, None]})], {}, "shape .* for the metric 'cost'"),
    (lambda s, a: [(1, {"x": s.x + np.zeros(40)})], {}, "only with single numbers"),
    (lambda s, a: [(1 - s.x, {}), (s.x, {})], {}, "x=2.*outcome 1 of step.. has the probability -1"),
    (lambda s, a: [(np.where(a.y, np.nan, 1), {})], {}, "action 1.*probability nan"),
    (lambda s, a: [(1 - 0.01 * s.x, {})], {}, "x=1.*sum to 0.99, not 1.*normalize=True"),
    (lambda s, a: [(a.y, {})], {"normalize": True}, "action 0 sum to 0.*`allowed`"),
    (lambda s, a: [(1, {}, {"cost": np.where(s.x, 1, np.inf)})], {}, "inf for metric 'cost' in state .*x=0"),
    (lambda s, a: [(1, {}, {"cost": s.mode})], {}, "real numbers.*'cost'"),
    (lambda s, a: [(1, {}, {3: 1})], {}, "metric called 3"),
    (lambda s, a: [(1, {"x": min(s.x, 1)})], {}, r"step.. fails in line \d+, `.*min\(s.x, 1\).*np.minimum for min"),
    (lambda s, a: [(1, {"x": 0 if a.y else 1})], {}, "np.where for if"),
    (lambda s, a: [(1, {"x": [2, 1, 0][s.x]})], {}, "np.array.a_list"),
    (lambda s, a: [(1, {"x": {"on": 1}[s.mode]})], {}, "In place of a dict"),
    (lambda s, a: [(1, {"x": np.max(s.x - 1, 0)})], {}, "alone than among other pairs.*np.maximum for np.max"),
    (lambda s, a: [(1, {}, np.min([s.x, a.y]))], {}, "alone than among"),
    (lambda s, a: [(1, {}, a == 1)], {}, r"Compare its variables, as in a.y == 0"),
    (lambda s, a: [(1, {}, s.x + a)], {}, "Name the variable"),
    (lambda s, a: [(1, {}, a.y)], {"actions": [0, 1]}, "`a` is itself the array"),
    (lambda s, a: [(1, {}, a)], {}, "metric 'reward'"),
    (in_place, {}, "x = x . 1"),
    (endless, {}, "more than 50 outcomes"),
    (lambda s, a: None, {}, "gave None"),
    (lambda s, a: [], {}, "no outcome"),
    (lambda s, a: [(1, s.x)], {}, "as a next state"),
    (lambda s, a: (1, {}, {}), {}, "gave 1"),
    (stay, {"allowed": lambda s, a: s.x < 2}, r"No action is allowed in state \(mode='on', x=2\)"),
    (stay, {"allowed": lambda s, a: s.x < 2 or a.y}, "`allowed` fails"),
    (stay, {"valid": lambda s: s.x > 5}, "false for all 6"),
    (stay, {"valid": lambda s: None}, "None for `valid`"),
    (stay, {"valid": [True]}, "must be a function"),
    (stay, {"labels": {"high": lambda s: 0 < s.x < 2}}, "label 'high' fails"),
    (stay, {"states": range(3)}, "variable: its values"),
    (stay, {"states": {"x": 3}}, "'x' is 3. Give a list"),
    (stay, {"states": {"x": []}}, "'x' has no values"),
    (stay, {"states": {"x": [1, 1]}}, "2 'x' values are called 1"),
    (stay, {"states": {"a b": [1]}}, "called 'a b'"),
    (stay, {"actions": [(0, 1)]}, "a variable for each part"),
    (stay, {"actions": lambda s: [1]}, "`allowed`"),
    (stay, {"strat": 0}, "Did you mean 'start'"),
]


@pytest.mark.parametrize(("step", "options", "message"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_faults_are_named(step, options, message, monkeypatch):
    monkeypatch.setattr(stepping, "MAX_OUTCOMES", 50)
    with pytest.raises(ModelError, match=message):
        counter(step, **options)


def test_other_errors_and_ctrl_c_pass_through(path, capsys):
    for error in (KeyboardInterrupt, ValueError):

        def step(s, a, error=error):
            raise error("mine")

        with pytest.raises(error, match=r"^mine$"):
            counter(step)
    counter(stay, progress=True)
    assert ("of 12 pairs" in capsys.readouterr().err) == (path != "listed")


def test_what_is_too_large_is_refused_with_its_size(monkeypatch):
    with pytest.raises(ModelError, match=r"x \(100,000\) x y \(100,000\) have 10,000,000,000 combinations"):
        counter(stay, states={"x": range(10**5), "y": range(10**5)})
    with pytest.raises(ModelError, match="at most"):
        counter(stay, states={"x": range(10**30)})
    monkeypatch.setattr(spaces, "memory", lambda: 2e7)
    with pytest.raises(ModelError, match=r"about 200,000,000 pairs, which would take 12\.8 GB"):
        counter(stay, states={"x": range(10**4), "z": range(10**4)})
    with pytest.raises(ModelError, match="about 2,000,000 transitions"):
        counter(lambda s, a: [(0.01, (k,)) for k in range(100)], states={"x": range(10**4)})
    thin = counter(stay, states={"x": range(3000), "z": range(3000)}, valid=lambda s: s.x + s.z < 10)
    assert thin.n_states == 55


@pytest.mark.parametrize("periods", [None, 2])
def test_a_metric_that_step_pays_is_not_silently_replaced(periods):
    space = {"states": {"x": range(2)}, "actions": {"go": range(2)}, "periods": periods}
    with pytest.raises(ModelError, match="pays 'cost', and `metrics` gives it too"):
        MDP.from_variables(lambda s, a: [(1, {}, {"cost": 5})], metrics={"cost": lambda s: s.x}, **space)
    with pytest.raises(ModelError, match=r"Name the variable, as in a\.go"):
        MDP.from_variables(lambda s, a: [(1, {"x": a})], **space)
