"""Two queues in tandem, in continuous time, with one kind of event far quicker or slower than the others."""

import numpy as np

from lpmdp import MDP

EVENTS = ("quick set-ups", "slow seasons", "quick switching")


def tandem(event, spread, n_states):
    """``mode`` is a set-up after each job of the first server, or else a state of the demand."""
    room, set_ups = round((n_states / 2) ** 0.5) - 1, event == "quick set-ups"
    pace = 1 / spread if event == "slow seasons" else spread

    def step(s, a):
        serving = (s.first > 0) & (s.second < room) & ~(set_ups & (s.mode == 1))
        yield 0.6 + 0.4 * s.mode, {"first": np.minimum(s.first + 1, room)}, {}
        yield a.speed * serving, {"first": s.first - 1, "second": s.second + 1, "mode": s.mode | set_ups}, {}
        yield 1.1 * (s.second > 0), {"second": s.second - 1}, {}
        yield 3 * pace * (s.mode if set_ups else 1), {"mode": 1 - s.mode}, {}

    metrics = {"cost": lambda s: s.first + 2 * s.second, "power": lambda s, a: a.speed**2}
    states = {"first": range(room + 1), "second": range(room + 1), "mode": range(2)}
    speeds = {"speed": [0.5, 1, 2, 3]}
    return MDP.from_variables(step, states=states, actions=speeds, metrics=metrics, start=(0, 0, 0), rates=True)
