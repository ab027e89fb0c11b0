"""What the certifier advises when no candidate passes."""

import re
from dataclasses import replace

import pytest

from lpmdp import ConvergenceError, Discounted, gallery, solve
from lpmdp.certify import Certifier


@pytest.mark.parametrize(("passing", "advised"), [(3e-7, 1e-6), (0.04, 0.1), (0.07, None), (5.0, None)])
def test_an_advised_tolerance_is_enough_and_allowed(monkeypatch, passing, advised):
    check = Certifier.check

    def failing(self, candidate):
        return replace(check(self, candidate), failure="the values may be off", passing_tolerance=passing)

    monkeypatch.setattr(Certifier, "check", failing)
    with pytest.raises(ConvergenceError, match="the values may be off") as error:
        solve(gallery.gridworld(["S.G"]), Discounted(0.9))
    advice = re.search(r"Raise the tolerance to (\S+)\.$", str(error.value))
    assert (advice and float(advice[1])) == advised
