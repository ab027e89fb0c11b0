"""Prints the bounds that lpmdp reaches on Cassandra .pomdp files within a time limit.

    python examples/benchmarks/pomdp.py --time-limit 5 Hallway.pomdp TagAvoid.pomdp

Reading a file is timed apart from solving it. A short solve comes first, so that compiling is not counted.
"""

import argparse
import time
from pathlib import Path

import lpmdp
import lpmdp.pomdp


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--time-limit", type=float, default=5, help="seconds for each file (default: 5)")
    parser.add_argument("--discount", type=float, help="in place of each file's own")
    arguments = parser.parse_args()

    print(f"{'file':<28}{'states':>8}{'read s':>8}{'solve s':>9}{'lower':>12}{'upper':>12}{'gap':>11}")
    for path in arguments.files:
        began = time.perf_counter()
        model = lpmdp.read(path, discount=arguments.discount)
        reading = time.perf_counter() - began
        if model.mdp.discount in (None, 1):
            parser.error(f"{path} has no discount below 1. Give one with --discount.")
        criterion = lpmdp.Discounted(model.mdp.discount)
        if path is arguments.files[0]:
            lpmdp.pomdp.solve(model, criterion, time_limit=min(1, arguments.time_limit))
        solution = lpmdp.pomdp.solve(model, criterion, time_limit=arguments.time_limit)
        lower, upper = sorted([solution.objective, solution.bound])
        times = f"{reading:>8.2f}{solution.seconds:>9.2f}"
        print(f"{path.name:<28}{model.mdp.n_states:>8}{times}{lower:>12.4f}{upper:>12.4f}{solution.gap:>11.3g}")


if __name__ == "__main__":
    main()
