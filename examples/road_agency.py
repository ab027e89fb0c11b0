"""A road agency's work for this year, and its outlook for twenty, on one budget. The figures are illustrative."""

from pathlib import Path

from lpmdp import Fleet, Horizon, each_period, expected, plot, read, solve, write_result

here = Path(__file__).parent
local = read(here / "pavement.csv", labels={"bad": ["poor", "failed"]})
arterial = local.replace(metrics={"user_cost": 4 * local.metrics["user_cost"]})
roads = Fleet({"local": local, "arterial": arterial}, here / "segments.csv", columns={"lane-km": "size"})
cost = expected("user_cost") + expected("spending")
plan = solve(roads, Horizon(20, 0.96), minimize=cost, limits=[each_period("spending") <= 3e6])
write_result(plan.allocate(metrics=["spending"]), "work.csv")
print(plan, runs := plan.simulate(episodes=30, seed=0), sep="\n\n")
plot.save(runs, "road_agency.png")
