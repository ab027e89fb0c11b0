import pytest
from situations import QUESTIONS, machine, solved

from lpmdp import Discounted, Horizon, evaluate


@pytest.mark.parametrize("name", QUESTIONS)
def test_the_table_holds_the_policy_and_its_occupancy(name):
    solution = solved(name)
    frame, mdp = solution.to_frame(), solution.mdp
    assert evaluate(mdp, frame, solution.criterion).measure("reward") == pytest.approx(solution.objective)
    earned = [mdp.metrics["reward"][mdp.pair_index(*pair)] for pair in zip(frame.state, frame.action)]
    assert frame.occupancy @ earned == pytest.approx(solution.objective)
    assert (frame.occupancy[frame.probability == 0] == 0).all()


def test_a_row_for_each_pair_that_can_be_edited():
    solution = solved("grid")
    frame = solution.to_frame()
    assert list(frame.columns) == ["state", "action", "probability", "occupancy", "q", "value"]
    assert list(zip(frame.state, frame.action)) == solution.mdp.pairs
    frame.loc[0, "q"] = 99
    assert solution.pair_q[0] != 99


def test_an_evaluation_has_values_for_the_quantity_asked():
    evaluation = evaluate(machine(), ["run", "run"], Discounted(0.5))
    assert "value" not in evaluation.to_frame()
    assert evaluation.to_frame("risk").value.tolist() == pytest.approx([0.3 / 0.65, 2, 2])
    assert evaluate(machine(), ["run", "run"], Horizon(2)).to_frame("risk").q.tolist() == [0.3, 2, 0, 0, 1, 0]
