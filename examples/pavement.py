"""Plan one treatment for each road condition, within a yearly budget per lane-km. The figures are illustrative."""

from pathlib import Path

from lpmdp import Average, expected, read, solve

labels = {"sound": ["excellent", "good"], "bad": ["poor", "failed"]}
roads = read(Path(__file__).with_name("pavement.csv"), labels=labels, start="fair")
limits = {"budget": expected("spending") <= 7000, "sound": expected("sound") >= 0.6, "bad": expected("bad") <= 0.1}
print(solve(roads, Average(), minimize="user_cost", limits=limits, deterministic=True))
