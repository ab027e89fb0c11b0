"""Random tables with a period column, and the same process as a stationary model with the period in its state."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from lpmdp import MDP, Horizon


@dataclass
class Seasons:
    """The last state is terminal for odd seeds, and for every third some outcomes end the episode elsewhere."""

    seed: int
    n: int = 4
    periods: int = 4
    actions: int = 2

    @cached_property
    def table(self):
        rng, rows = np.random.default_rng(self.seed), []
        for period, state, action in np.ndindex(self.periods, self.n, self.actions):
            width = rng.integers(1, 4)
            for chance in rng.dirichlet(np.ones(width)):
                ends = self.seed % 3 == 0 and period % 2 == 1 and rng.random() < 0.3
                paid = rng.integers(4) + 3 * action, rng.random() + action
                rows.append((period, state, action, rng.integers(self.n), chance, *paid, ends))
        columns = ["period", "state", "action", "next_state", "probability", "cost", "gain", "terminated"]
        return pd.DataFrame(rows, columns=columns)

    @property
    def terminal(self):
        return [self.n - 1] * (self.seed % 2)

    @cached_property
    def mdp(self):
        return MDP.from_table(self.table, labels={"ill": [1], "last": [self.n - 1]}, terminal=self.terminal, start=0)

    @property
    def discounts(self):
        return {"cost": 0.8, "ill": 0.5} if self.seed % 4 < 2 else dict.fromkeys(["cost", "gain", "ill"], 0.9)

    @property
    def salvage(self):
        return {"cost": np.arange(self.n), "gain": np.arange(self.n)[::-1] / 2}

    @property
    def horizon(self):
        return Horizon(self.periods, self.discounts if self.seed % 4 < 2 else 0.9, self.salvage)

    @cached_property
    def unrolled(self):
        """State ``t * n + s``, with the discounts in its metrics. "ill_time" is the label's discounted sum."""
        table, n, last = self.table.copy(), self.n, self.periods * self.n
        table["spend"] = table.cost
        arrives = table.terminated & (table.next_state == 1)
        table["ill_time"] = (table.state == 1) + self.discounts["ill"] * arrives
        for column, name in (("cost", "cost"), ("gain", "gain"), ("ill_time", "ill")):
            table[column] = table[column] * self.discounts.get(name, 1) ** table.period
        table["state"] += table.period * n
        table["next_state"] += (table.pop("period") + 1) * n
        after = pd.DataFrame({"state": last + np.arange(n), "action": 0, "next_state": last + np.arange(n)})
        table = pd.concat([table, after.assign(probability=1, terminated=False)]).fillna(0)
        labels = {"ill": lambda state: state % n == 1, "last": lambda state: state % n == n - 1}
        return MDP.from_table(table, labels=labels, terminal=lambda state: state % n in self.terminal, start=0)

    @property
    def unrolled_horizon(self):
        salvage = {
            name: np.tile(values, self.periods + 1) * self.discounts.get(name, 1) ** self.periods
            for name, values in self.salvage.items()
        }
        return Horizon(self.periods, 1, salvage)
