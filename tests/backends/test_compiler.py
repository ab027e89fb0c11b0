"""The shortened compiler: its kernels are right, are compiled once, and leave numba and Python as they were."""

import gc
import operator
import subprocess
import sys

import numpy as np
import pytest
from numba.core.registry import cpu_target

from lpmdp.backends.jit import kernel, lean_kernel, scalar_kernel

EVERY_CRITERION = """
import gc
import numpy as np
from lpmdp import *
from lpmdp import gallery
from lpmdp.backends.jit import Kernel

grid = gallery.gridworld(["S" + "." * 39, *["." * 40] * 38, "." * 39 + "G"])
for mdp in (grid, gallery.garnet(1500, 5, 10, seed=0)):
    mdp = mdp.replace(metrics={"wear": np.random.default_rng(0).random(mdp.n_pairs)})
    for criterion in (Discounted(0.999), Horizon(3), Average(), *[Total()] * mdp.terminal.any().item()):
        free = solve(mdp, criterion)
        free.occupancy, free.q, evaluate(mdp, free.policy, criterion).values_of("wear")
        least = solve(mdp, criterion, minimize=expected("wear")).objective
        solve(mdp, criterion, limits=[expected("wear") <= 0.9 * free.measure("wear") + 0.1 * least + 1e-6])
for kernel in (each for each in gc.get_objects() if isinstance(each, Kernel)):
    print(kernel.python.__module__, kernel.python.__name__, len(kernel.signatures))
"""


def test_no_kernel_is_compiled_for_a_second_signature():
    """A subroutine counts only if its caller was not on disk, as after a change to it or in a new environment."""
    done = subprocess.run([sys.executable, "-c", EVERY_CRITERION], capture_output=True, text=True)
    assert not done.stderr
    counts = {name: int(count) for name, count in (line.rsplit(" ", 1) for line in done.stdout.splitlines())}
    assert sum(counts.values()) > 20
    assert {name: count for name, count in counts.items() if count > 1} == {}


@scalar_kernel
def _ordered_sum(values, backwards):
    total = 0.0
    for k in range(len(values)):
        total += values[-1 - k if backwards else k]
    return total


def _both_ways(values):
    return _ordered_sum(values, False), _ordered_sum(values, True)


@pytest.mark.parametrize("decorator", [kernel, lean_kernel])
def test_a_subroutine_keeps_the_order_of_its_sums_inside_a_caller_that_may_reorder(decorator, monkeypatch):
    monkeypatch.setattr("numba.core.dispatcher.Dispatcher.enable_caching", lambda dispatcher: None)
    values = np.array([2.0**53, *[1.0] * 100])  # each 1 is lost if it is added after the first entry
    assert decorator(_both_ways)(values) == (2.0**53, 2.0**53 + 100)
    assert len(_ordered_sum.signatures) == 1


def test_a_failed_compilation_leaves_nothing_changed():
    with pytest.raises(Exception, match="getitem"):
        lean_kernel(lambda number: number[0])(1.0)
    assert gc.isenabled()
    assert "get_call_type" not in vars(cpu_target.typing_context.resolve_value_type(operator.getitem))
