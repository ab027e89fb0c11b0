"""Whatever goes wrong on one rank, all hear of it and none is left waiting."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from launching import launch, needs_mpi

pytestmark = needs_mpi

SCRIPT = Path(__file__).with_name("mishaps.py")
MESSAGES = {
    "sum": "ModelError: The probabilities of state 8, action 0 sum to 0.5",
    "negative": "ModelError: In state 11, action 0, the probability of moving to 0 is -0.5",
    "narrow": r"ModelError: .* shape \(4, 4\).* each of the 12 states",
    "numbered from 0": "ModelError: state_index is 0 in row 0. Give a whole number from 8 to 11",
    "nan": "ModelError: Found nan for metric 'reward' in state 8",
    "extra metric": "ModelError: 'cost' is missing in the block of rank 0, but a metric in the block of rank 2",
    "own error": "KeyError: 'my mistake'",
    "unsendable": "RuntimeError: Unsendable: my mistake",
    "no block": r"ModelError: Expected a Block for the states in range\(8, 12\)",
    "cuts": "ModelError: .* give 4 whole numbers that rise from 0 to 12",
    "sizes": r"ModelError: Rank 1 has the cuts \[0, 4, 8, 12\], but rank 2 has \[0, 4, 8, 13\]",
    "average": r"UnsupportedError: Average\(\) .* Use Discounted",
    "total": r"UnsupportedError: Total\(\) .* Use Discounted",
    "lp": "UnsupportedError: The method 'dual_lp' builds the whole LP",
    "deterministic": "UnsupportedError: .* no option 'deterministic'",
    "probability": r"UnsupportedError: P\(first\) .* use expected\('first'\)",
    "metric": "ModelError: .* Did you mean 'reward'",
    "no start": "ModelError: Limits hold from the start only",
    "start state": "ModelError: There is no state 12. They are numbered from 0 to 11",
    "start sum": "ModelError: The start's probabilities sum to 12",
    "start negative": "ModelError: The start gives state 11 the negative probability -1",
    "discounts": r"ModelError: Rank 1 has the question .*0\.5.* but rank 2 has .*0\.9",
    "bounds": "ModelError: Rank 1 has the question .* but rank 2 has",
    "time": "OutOfTime: The time limit of 0 s ran out",
    "time of horizon": "OutOfTime: The time limit of 0.05 s ran out",
    "order": r"ModelError: Rank 0 has come to measure\(\), but rank 2 to gather\(\)",
    "gap": r"ModelError: No file holds the states in range\(4, 6\)",
    "overlap": "ModelError: Both .*0.npz and .*6.npz hold state 6",
    "no files": "ModelError: There are no .npz files",
    "damaged": "ModelError: .*0.npz is not a whole file",
    "written twice": "ModelError: .* already holds states-00.npz",
}


def test_every_rank_raises_the_same_error_and_can_go_on(tmp_path):
    job = launch(3, SCRIPT, tmp_path)
    assert job.returncode == 0, job.stderr
    first, *others = (pickle.loads((tmp_path / f"{rank}.pickle").read_bytes()) for rank in range(3))
    assert others == [first, first]
    for name, pattern in MESSAGES.items():
        assert re.match(pattern, str(first[name])), (name, first[name])
    assert first["afterwards"] == pytest.approx(np.arange(12) @ 0.5 ** np.arange(12) / (1 - 0.5**12))

    for name, count in (("many", 3), ("one", 1)):
        from_five, from_six = 5 + 6 / 2 + 7 / 4, 6 + 7 / 2
        assert first[f"{name} file{'s' * (count > 1)}"] == pytest.approx(((from_five + from_six) / 2, 3 + 15))
        parts = [dict(np.load(path)) for path in sorted((tmp_path / f"{name}-answer").iterdir())]
        assert len(parts) == count and parts[-1]["states"][1] == 12
        assert np.concatenate([part["values"] for part in parts])[5:8] == pytest.approx([from_five, from_six, 7])
        assert sum(part["pair_occupancy"].sum() for part in parts) == pytest.approx((1.75 + 1.5) / 2)


@pytest.mark.parametrize(
    ("place", "message"),
    [("script", "KeyError: 'my mistake'"), ("solver", "MemoryError: my mistake"), ("early", "the end of its script")],
)
def test_a_rank_that_drops_out_ends_the_job(tmp_path, place, message):
    job = launch(2, SCRIPT, tmp_path, place)
    assert job.returncode != 0 and message in job.stderr
