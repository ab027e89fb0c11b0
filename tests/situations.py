"""One small solved question for each criterion and each kind of policy."""

from functools import cache

import pandas as pd

from lpmdp import MDP, Average, Discounted, Horizon, Total, each_period, expected, gallery, probability, solve

COLUMNS = ["state", "action", "next_state", "probability", "reward", "risk"]


def table(rows, **options):
    return MDP.from_table(pd.DataFrame(rows, columns=COLUMNS), **options)


def machine(good="good", worn="worn", run="run"):
    rows = [(good, run, good, 0.7, 5, 0), (good, run, worn, 0.3, 5, 0), (worn, run, worn, 1, 4, 1)]
    return table([*rows, (worn, "fix", good, 1, -9, 0)], start=good, labels={"tired": [worn]})


def fork():
    """Half of the time must be spent at home, and whoever leaves never returns."""
    rows = [("home", "stay", "home", 1, 1, 0), ("home", "leave", "away", 1, 0, 0), ("away", "stay", "away", 1, 3, 1)]
    return table(rows, start="home")


def swamp():
    """Whoever has been wet already may as well wade."""
    rows = [("a", "go", "mud", 0.3, 0, 0), ("a", "go", "b", 0.7, 0, 0), ("mud", "go", "b", 1, 0, 0)]
    rows += [("b", "wade", "pond", 1, 5, 0), ("b", "go", "end", 1, 1, 0), ("pond", "go", "end", 1, 0, 0)]
    return table(rows, start="a", terminal="end", labels={"wet": ["mud", "pond"]})


QUESTIONS = {
    "grid": lambda: solve(gallery.gridworld(), Discounted(0.95)),
    "limited": lambda: solve(machine(), Discounted(0.9), limits=[expected("risk") <= 2]),
    "periods": lambda: solve(machine(), Horizon(4), limits=[each_period("risk") <= 0.4]),
    "until": lambda: solve(gallery.gridworld(["S.G"], step_reward=-1), Total(until="goal")),
    "average": lambda: solve(machine(), Average(), limits=[expected("risk") <= 0.5]),
    "mixture": lambda: solve(fork(), Average(), limits=[expected("risk") <= 0.5]),
    "memory": lambda: solve(swamp(), Total(), limits=[probability("wet") <= 0.4]),
    "memory and periods": lambda: solve(swamp(), Horizon(3), limits=[probability("wet") <= 0.4]),
    "odd names": lambda: solve(machine("=1+1", "007", "<b>양호</b>"), Discounted(0.9), limits=[expected("risk") <= 2]),
    "infinite": lambda: solve(table([("a", "go", "a", 1, 0, 0), ("b", "go", "b", 1, -1, 0)], start="a"), Total()),
}


@cache
def solved(name):
    return QUESTIONS[name]()
