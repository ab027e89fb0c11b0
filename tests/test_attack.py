"""Every criterion and method, with and without limits, against enumeration in exact fractions."""

from collections import Counter

import pytest
from attack import judge, trial

from lpmdp.engine import size

ENGINES = {
    "dense": {},
    "sparse": {"TINY_STATES": 0},
    "compiled": {"SMALL_STATES": 0, "MODEST_STATES": 0},
}


@pytest.mark.parametrize("first", range(0, 720, 120))
@pytest.mark.parametrize("engine", ENGINES)
def test_no_answer_lies_outside_its_certificate(monkeypatch, engine, first):
    for name, value in ENGINES[engine].items():
        monkeypatch.setattr(size, name, value)
    outcomes, first = Counter(), first + 720 * list(ENGINES).index(engine)
    for seed in range(first, first + 120):
        case, options, extreme = trial(seed)
        outcome = judge(case, **options)
        assert extreme or outcome != "refused", f"seed {seed}"
        outcomes[outcome] += 1
    assert outcomes["solved"] > 80
