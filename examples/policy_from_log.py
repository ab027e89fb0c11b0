"""From a log of a machine's days to upkeep whose downtime is within a limit on the true machine, at 95% confidence."""

from pathlib import Path

from lpmdp import Confidence, Discounted, expected, read, solve

machine = read(Path(__file__).with_name("machine_log.csv"), start="new")
limits = [expected("downtime") <= 2.5]
print(estimate := solve(machine, Discounted(0.95), limits=limits), end="\n\n")
print(safe := solve(machine, Discounted(0.95), limits=limits, uncertainty=Confidence(0.95)))
