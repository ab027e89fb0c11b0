import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, binomtest

import lpmdp
from lpmdp import MDP, Confidence, Horizon, ModelError, evaluate, probability
from lpmdp.model.uncertainty import sets_of

ROWS = [("a", "go", "a", 1), ("a", "go", "b", 0), ("a", "go", "a", 3), ("b", "stay", "b", 2)]
LOG = pd.DataFrame(ROWS, columns=["state", "action", "next_state", "reward"])
ONCE = LOG.drop(index=2)  # no transition twice


@pytest.mark.parametrize(
    "text",
    [
        LOG.to_csv(index=False),
        "Our log\n\nEpisode;Step;State;Action;Next state;Reward\n"
        "0;0;a;go;a;1,0\n0;1;a;go;a;3\n\n0;2;a;go;b;0\n0;3;b;stay;b;2\n",
        "state,action,next_state,count,reward\na,go,a,2,2\na,go,b,1,0\nb,stay,b,1,2\nb,stay,a,0,0\n",
    ],
)
def test_a_log_as_people_save_it(text, tmp_path):
    (path := tmp_path / "log.csv").write_text(text)
    lpmdp.write(lpmdp.read(path, counts="count" not in text), stored := tmp_path / "model.npz")
    mdp = lpmdp.read(stored)
    assert mdp.counts.toarray().tolist() == [[2, 1], [0, 1]] and list(mdp.metrics) == ["reward"]
    assert mdp.transitions.toarray()[0] == pytest.approx([2 / 3, 1 / 3]) and mdp.metrics["reward"] == pytest.approx(
        [4 / 3, 2]
    )


@pytest.mark.parametrize(
    ("log", "options", "words"),
    [
        (LOG.assign(count=[1, -2, 1, 1]), {}, "state 'a', action 'go' has the count -2"),
        (LOG.assign(n=5), {}, "could say how often"),
        (ONCE.assign(Patients=[40, 2, 7]), {}, "'Patients' could say how often"),
        (ONCE.assign(proportion=[0.67, 0.33, 1]), {}, "looks like shares"),
        (LOG.assign(done=[0, 0, 1, 0]), {}, "In row 2, .* time limit"),
        (LOG.drop(columns="next_state"), {}, "pandas.melt"),
        (LOG, {"support": LOG.iloc[[0, 3]]}, "support"),
        (LOG, {"support": pd.concat([LOG, LOG.tail(1).assign(state="B", next_state="a")])}, "'b' in the log and 'B'"),
        (LOG, {"support": LOG.assign(action=0)}, "no action in common"),
        (LOG, {"support": len}, "lists no transitions"),
    ],
)
def test_refusals(log, options, words):
    with pytest.raises(ModelError, match=words):
        MDP.from_counts(log, **options)


@pytest.mark.parametrize("heading", ["truncateds", "TimeLimit.truncated"])
def test_a_rollout_goes_on_after_a_time_limit(heading):
    flags = [False, False, True, False]
    mdp = MDP.from_counts(LOG.assign(done=flags, info=[{"prob": 1}] * 4, **{heading: flags}))
    assert mdp.endings is None and list(mdp.metrics) == ["reward"]


def test_a_state_that_was_never_seen_pays_on_arrival():
    log = pd.DataFrame(
        {"state": [0, 0, 1], "action": 0, "next_state": [0, 1, 1], "count": [9, 0, 0], "cost": [0, 0, 50]}
    )
    mdp = MDP.from_counts(log.assign(**{"state:terminal": log.state == 1}), start=0)
    worst = lpmdp.solve(mdp, Horizon(2), uncertainty=Confidence(0.9))
    assert worst.objective == pytest.approx(50 * (1 - 0.05 ** (1 / 9)))


def test_the_intervals_are_clopper_pearsons_with_a_union_bound():
    log = pd.DataFrame({"state": 0, "action": 0, "next_state": [1, 2, 3], "count": [7, 3, 0]})
    boxes = sets_of(MDP.from_counts(log, terminal=[1, 2, 3])._structure, Confidence(0.9))
    low, high = zip(*(binomtest(hits, 10).proportion_ci(1 - 0.1 / 4) for hits in (7, 3, 0)))
    assert boxes.lower == pytest.approx(low[:2]) and [*boxes.upper, boxes.unseen_each[0]] == pytest.approx(high)


@pytest.mark.parametrize("sequential", [False, True])
def test_the_range_covers_a_rare_failure_as_often_as_stated(sequential):
    def covered(failures):
        log = pd.DataFrame({"state": 0, "action": 0, "next_state": [1, 2], "count": [12 - failures, failures]})
        mdp = MDP.from_counts(log, terminal=[1, 2], labels={"failed": [2]})
        return evaluate(mdp, {0: 0}, Horizon(1), uncertainty=Confidence(0.8, sequential)).range(probability("failed"))

    low, high = np.array(list(map(covered, range(13)))).T
    for truth in np.linspace(0.01, 0.99, 50):
        assert binom.pmf(range(13), 12, truth) @ ((low <= truth) & (truth <= high)) >= 0.8
    assert high[0] < 0.4


def test_unseen_successors_need_no_dense_rows():
    n = 20_000
    log = pd.DataFrame(
        {"state": range(n), "action": 0, "next_state": np.roll(range(n), 1), "count": 200, "reward": np.arange(n) / n}
    )
    mdp = MDP.from_counts(log, start=n - 1)
    worst = lpmdp.solve(mdp, Horizon(2), uncertainty=Confidence(0.95))
    each = 1 - (0.025 / n**2) ** (1 / 200)
    assert worst.objective == pytest.approx((n - 1 + (1 - each) * (n - 2)) / n)
    assert worst.worst_case.at(0).transitions.nnz <= 3 * n
