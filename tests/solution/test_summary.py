from html.parser import HTMLParser

import pytest
from situations import QUESTIONS, machine, solved

from lpmdp import MDP, Average, Discounted, Horizon, Total, each_period, expected, gallery, solve
from lpmdp.solution.page import Table, figure, named


@pytest.mark.parametrize("name", QUESTIONS)
def test_every_summary_has_the_objective_the_states_and_the_certificate(name):
    solution = solved(name)
    text = str(solution)
    assert text == repr(solution) and f"Objective: {solution.objective:.6g} from state" in text
    assert all(f"\n  {state} " in text for state in solution.mdp.states) and "Certified" in text


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("limited", "risk <= 2 2 0 3.07874"),
        ("limited", "worn run (56.4%), fix (43.6%)"),
        ("periods", "1 <= 0.4 0.3 0.1 0"),
        ("periods", "worn periods 0-1 run"),
        ("average", "share of time"),
        ("mixture", "plans 0 (50%), 1 (50%)"),
        ("memory", "b P(wet) open go (85.7%), wade (14.3%)"),
        ("memory", "P(wet) decided wade"),
        ("infinite", "b go -inf 0"),
    ],
)
def test_what_it_says(name, words):
    assert words in " ".join(str(solved(name)).split())


def test_visits_over_a_horizon_are_the_occupancy():
    solution = solve(machine(), Horizon(5, discount=0.8))
    (line,) = [line for line in str(solution).splitlines() if line.startswith("  good")]
    assert float(line.split()[-1]) == pytest.approx(solution.occupancy[:, 0].sum(), rel=1e-3)


def test_a_large_answer_is_abridged_and_shows_where_it_randomises():
    mdp = gallery.garnet(200).replace(metrics={"effort": lambda state, action: action})
    solution = solve(mdp, Discounted(0.9), limits=[expected("effort") <= 5], start=0)
    assert len(str(solution).splitlines()) < 30 and "of 200 states" in str(solution) and "%), " in str(solution)
    long = str(solve(machine(), Horizon(60), limits=[each_period("risk") <= 0.4]))
    assert len(long.splitlines()) < 35 and "50 more" in long


def test_names_stay_text_in_a_notebook():
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(solved("odd names")._repr_html_())
    assert tags == {"div", "p", "table", "thead", "tbody", "tr", "th", "td"} and "<b>양호</b>" in texts


def test_layout():
    assert Table(["a", "", "n"], [["양호", "", "1"], ["x", "", "22"]]).text() == "  a      n\n  양호   1\n  x     22"
    assert named("a\n\x1b") == r"a\n\x1b" and named("x" * 99 + "7").endswith("x7")
    assert [figure(x) for x in (-0.0, 1234567.8, 999999.7, 1e-7)] == ["0", "1234568", "1000000", "1e-07"]


def test_no_action_is_shown_where_the_criterion_stops():
    text = str(solve(gallery.maintenance(4), Total(until="broken"), minimize="cost"))
    assert [line.split()[0] for line in text.splitlines() if "(ends)" in line] == ["3"]


def test_headings_say_what_ratios_and_durations_mean():
    metrics = {"cost": [4, 0], "days": [2, 1]}
    trip = MDP.from_arrays({"go": [[0.5, 0.5], [0.5, 0.5]]}, metrics=metrics, start=0)
    assert "share of days" in str(solve(trip, Average(per="days")))
    timed = MDP.from_arrays({"go": [[0, 1], [2, 0]]}, metrics=metrics, start=0, rates=True)
    assert "discounted visits" in str(solve(timed, Discounted(0.5)))
    ended = MDP.from_arrays({"go": [[0, 1], [0, 1]]}, metrics={"cost": [4, 0], "days": [2, 0]}, start=0, terminal=1)
    lines = str(solve(ended, Total(), minimize=expected("cost") / expected("days"))).splitlines()
    assert [line.split()[2] for line in lines[4:7]] == ["ratio", "2", "none"]
