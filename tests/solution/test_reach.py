"""Summaries name the labels that no policy can reach."""

import numpy as np
import pytest

from lpmdp import MDP, Average, Discounted, Horizon, Total, check, expected, frontier, probability, solve

LABELS = {"near": [1], "far": [2], "island": [4], "empty": []}
LINE = MDP.from_arrays([np.eye(5)[[1, 2, 3, 3, 4]]], [1, 1, 1, 0, 0], labels=LABELS, start=0)


@pytest.mark.parametrize(
    ("criterion", "quantity", "words"),
    [
        (Discounted(0.9), expected("island"), "No policy reaches 'island' from the start, so expected('island') is"),
        (Average(), expected("reward") + expected("empty"), "The label 'empty' has no states"),
        (Total(), probability("island"), "so P(island) is always 0."),
        (Total(), probability("empty"), "The label 'empty' has no states"),
        (Total(), probability("far", avoid="near"), "No policy reaches 'far' from the start before 'near'"),
        (Total(), probability("far", avoid="island"), "avoiding it changes nothing"),
        (Total(until="near"), probability("far"), "No policy reaches 'far' from the start,"),
        (Horizon(1), probability("far"), "within 1 period,"),
        (Horizon(2), expected("far"), "within 2 periods,"),
        (Horizon(2), probability("far"), None),
        (Horizon(3), expected("far"), None),
        (Horizon(2, terminal_values={"far": [0, 0, 1, 0, 0]}), expected("far"), None),
        (Total(), probability("near", avoid="far"), None),
        (Total(until="far"), probability("far"), None),
    ],
)
def test_a_limit_on_a_label_out_of_reach(criterion, quantity, words):
    solution = solve(LINE, criterion, limits=[quantity <= 5])
    for result in (
        solution,
        frontier(LINE, criterion, against=quantity),
        frontier(LINE, criterion, against="reward", limits=[quantity <= 5]),
        check(LINE, criterion, policy=solution.policy, limits=[quantity <= 5]),
    ):
        assert words in str(result) if words else "reaches" not in str(result)
    assert (solution.measure(quantity) == 0) == ("always 0" in str(solution))


def test_a_label_that_is_entered_as_the_episode_ends():
    import pandas as pd

    columns = ["state", "action", "next_state", "probability", "reward", "terminated"]
    rows = [("a", "go", "b", 1, 1, True), ("b", "go", "c", 1, 1, False), ("c", "go", "c", 1, 0, False)]
    mdp = MDP.from_table(pd.DataFrame(rows, columns=columns), start="a", labels={"B": ["b"], "C": ["c"]})
    text = str(solve(mdp, Horizon(1), limits=[expected("B") <= 5, expected("C") <= 5]))
    assert "reaches 'C'" in text and "reaches 'B'" not in text
