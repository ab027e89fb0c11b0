"""What the summary says about the data behind a model from counts."""

import pandas as pd
import pytest

from lpmdp import MDP, Average, Discounted, Horizon, Total, solve

LOG = pd.DataFrame(
    [
        ("a", "go", "b", 400, 1),
        ("a", "idle", "a", 1, 0),
        ("b", "go", "c", 4, 1),
        ("c", "go", "a", 100, 1),
        ("far", "go", "a", 1, 1),
    ],
    columns=["state", "action", "next_state", "count", "reward"],
)


def table(mdp, criterion):
    lines = str(solve(mdp, criterion)).partition("least data:\n")[2].partition("\n\n")[0].splitlines()
    return [(state, action, int(count), float(visits)) for state, action, count, visits in map(str.split, lines[1:])]


@pytest.mark.parametrize(
    ("criterion", "a", "b", "c"),
    [(Discounted(0.5), 8 / 7, 4 / 7, 2 / 7), (Horizon(4, 0.5), 9 / 8, 1 / 2, 1 / 4), (Average(), 1 / 3, 1 / 3, 1 / 3)],
)
def test_played_pairs_are_ranked_by_occupancy_over_the_root_of_the_count(criterion, a, b, c):
    rows = [("b", "go", 4, b), ("c", "go", 100, c), ("a", "go", 400, a)]
    rows.sort(key=lambda row: -row[3] / row[2] ** 0.5)
    assert table(MDP.from_counts(LOG, start="a"), criterion) == [(*row[:3], float(f"{row[3]:.4g}")) for row in rows]


def test_pairs_that_cannot_mislead_are_left_out():
    support = pd.concat([LOG, LOG[3:4].assign(next_state="b")])
    assert [row[0] for row in table(MDP.from_counts(LOG, support=support, start="a"), Discounted(0.5))] == ["c"]
    mdp = MDP.from_counts(LOG, start="a", labels={"there": ["c"]})
    assert [row[0] for row in table(mdp, Total(until="there"))] == ["b", "a"]


def test_only_a_model_from_counts_is_called_an_estimate():
    mdp = MDP.from_counts(LOG, start="a")
    assert "certified for the estimate only" in str(solve(mdp, Discounted(0.5)))
    plain = str(solve(mdp.nominal(), Discounted(0.5)))
    assert "estimate" not in plain and "least data" not in plain
