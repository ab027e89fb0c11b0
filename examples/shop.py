"""Stock a seasonal shop at the least cost that serves 95% of its demand. Orders take two months to come."""

import numpy as np
from scipy.stats import poisson

from lpmdp import MDP, Average, expected, plot, solve

pmf = poisson.pmf(np.arange(30), 5 + 3 * np.sin(np.arange(12) * np.pi / 6)[:, None])


def step(s, a):
    for demand in range(30):
        sold = np.minimum(s.stock, demand)
        after = {"month": (s.month + 1) % 12, "stock": s.stock - sold + s.due, "due": a.order}
        yield pmf[s.month, demand], after, {"cost": s.stock - sold + 25 * (a.order > 0), "sold": sold, "demand": demand}


shop = MDP.from_variables(
    step,
    states={"month": range(12), "stock": range(51), "due": range(26)},
    actions={"order": range(26)},
    valid=lambda s: s.stock + s.due <= 50,
    allowed=lambda s, a: s.stock + s.due + a.order <= 50,
    start=(0, 0, 0),
)
plan = solve(shop, Average(), minimize="cost", limits={"fill": expected("sold") / expected("demand") >= 0.95})
print(plan)
plot.policy(plan, x="month", y="stock", where={"due": 0}).figure.savefig("shop.png")
