"""The lines that an error gives for a kind of file do load it."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
from machine import OURS, ROWS, P, R, command, refusal

from lpmdp import MDP, read, write


@pytest.mark.parametrize("suffix", ["mat", "json", "npy", "pomdpx"])
def test_the_two_lines_run(tmp_path, suffix):
    path = tmp_path / f"the model's.{suffix}"
    if suffix == "mat":
        scipy.io.savemat(path, {"P": P.transpose(1, 2, 0), "R": R})
    elif suffix == "json":
        pd.DataFrame(ROWS, columns=OURS).to_json(path, orient="records")
    elif suffix == "npy":
        np.save(path, P)
    _, *lines = refusal(read, path).splitlines()
    assert command("info", path, status=2).splitlines()[1:] == lines and len(lines) == 2
    names = {"T": P, "O": np.ones((2, 3, 1)), "R": R, "rewards": R}
    exec("\n".join(map(str.strip, lines)), names)
    assert np.array_equal(names["mdp"].transitions.toarray(), P.transpose(1, 0, 2).reshape(6, 3))
    assert names["mdp"].metrics["reward"].tolist() == R.ravel().tolist()


def test_a_format_that_is_only_read(tmp_path):
    assert "only reads" in refusal(write, MDP.from_arrays(list(P)), tmp_path / "m.tra")
