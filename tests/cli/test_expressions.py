import numpy as np
import pytest

from lpmdp import MDP, ModelError
from lpmdp.cli.expressions import Vocabulary
from lpmdp.cli.failures import reworded

METRICS = dict.fromkeys(["cost", "fuel", "fuel-cost", "down time", "cost (EUR)", "2nd"], 1)
MODEL = MDP.from_arrays(
    [np.eye(3)], states=["awaiting parts", (0, 3), 7], metrics=METRICS, labels={"hole": [7], "goal": [(0, 3)]}
)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("cost<=5", "cost <= 5"),
        (" Cost ≥ -1e-3 ", "cost >= -0.001"),
        ("5 >= cost", "cost <= 5"),
        ("cost = 1/4", "cost == 0.25"),
        ("fuel-cost <= 1", "fuel-cost <= 1"),
        ("fuel - cost <= 1", "fuel - cost <= 1"),
        ("2 down time + cost (EUR)/2 <= 3", "2 * down time + 0.5 * cost (EUR) <= 3"),
        ("2nd <= 2*(fuel + 1)", "2nd - 2 * fuel - 2 <= 0"),
        ("expected('cost') <= 1", "cost <= 1"),
        ("P(hole) <= 5%", "P(hole) <= 0.05"),
        ("P(goal before hole) >= .5", "P(goal before hole) >= 0.5"),
        ("P((0, 3)) + P(7) <= 1", "P((0, 3)) + P(7) <= 1"),
        ("awaiting parts <= 1", "awaiting parts <= 1"),
        ("cost <= 2 in each period", "cost <= 2 in each period"),
        ("each_period(cost + fuel) <= 2", "cost + fuel <= 2 in each period"),
        ("cost <= fuel each period", "cost - fuel <= 0 in each period"),
        ("fuel / (fuel + cost) >= 95%", "fuel / (fuel + cost) >= 0.95"),
        ("0.2 >= 1 - 2 fuel/cost", "(-2 * fuel + cost) / cost <= 0.2"),
        ("cost <= [1, 2.5]", "cost <= [1.0, 2.5] in each period"),
    ],
)
def test_limits_as_people_type_them(text, meaning):
    assert list(map(str, Vocabulary(MODEL).limits([text]).values())) == [meaning]


def test_no_limit_is_lost_to_another_of_its_name():
    limits = Vocabulary(MODEL).limits(["1 <= cost <= 2", "tank: fuel <= 3", "P(hole) <= 0.1"])
    assert list(limits) == ["cost >= 1", "cost <= 2", "tank", "hole"]
    close = Vocabulary(MODEL).limits(["1.0000001 * cost <= 1", "1.0000002 * cost <= 1"])
    assert len(close) == 2


def test_a_state_serves_as_a_label():
    vocabulary = Vocabulary(MODEL)
    vocabulary.quantity("P(0,3) - P(7)")
    assert vocabulary.new_labels == {"0,3": {(0, 3)}, "7": {7}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cost", "and a bound"),
        ("cost <=", "at its end"),
        ("cost < 5", "strict"),
        ("cots <= 5", "Did you mean 'cost'"),
        ("P(cost) <= 5", "no label 'cost'.*--label"),
        ("P(awaiting part) <= 5", "Did you mean 'awaiting parts'"),
        ("cost <= 1,500", "no commas"),
        ("cost <= 1 500", "at '500'"),
        ("cost * fuel <= 1", "not linear"),
        ("cost / 0 <= 1", "zero"),
        ("cost <= 1e999", "finite"),
        ("1 <= 2", "two numbers"),
        ("(" * 999 + "cost <= 1", "nested"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_limits(text, message):
    with pytest.raises(ModelError, match=message):
        Vocabulary(MODEL).limits([text])


def test_any_text_is_a_limit_or_a_model_error():
    pieces = ["cost", "P(", "hole", ")", "(", "[", "]", ",", "<=", ">=", "1", "0", "-", "*", "/", " ", "each_period("]
    pieces += [" in each period", ":", "'", "%", "cost <= 1"]
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(4000):
        try:
            outcomes.add(bool(Vocabulary(MODEL).limits(["".join(rng.choice(pieces, rng.integers(7)))])))
        except ModelError:
            outcomes.add(None)
    assert outcomes == {True, None}


def test_advice_is_given_in_flags_and_names_are_left_alone():
    message = (
        "The policy's state 'Total()' loops. Use Total(until='a b'), Horizon(periods) or decimal='.' or decimal=','."
    )
    assert reworded(message) == (
        "The policy's state 'Total()' loops. Use --until 'a b', --horizon N or --decimal '.' or --decimal ','."
    )
