"""A work list is saved, and read again as the table of units."""

import pandas as pd
import pytest
from fleets import kind

from lpmdp import Fleet, Horizon, ModelError, each_period, expected, solve, write_result


def planned(units, **options):
    return solve(Fleet({"a": kind(0)}, units, **options), Horizon(4), limits=[each_period("spend") <= 7])


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_a_list_can_be_read_again_year_after_year(suffix, tmp_path):
    register = ";Zustand;km;Priority;spend\nStra\u00dfe;0;1,125;H;3\nWeg;2;2,375;L;4\n"
    (path := tmp_path / "register.csv").write_text(register, "cp1252")
    plan = planned(path, columns={"Zustand": "state", "km": "size"}, encoding="cp1252", decimal=",")
    work = first = plan.allocate(metrics=["spend"])
    assert list(work) == ["column 1", "Zustand", "km", "given Priority", "given spend", "action", "priority", "spend"]
    assert work.iloc[0, :5].tolist() == ["Stra\u00dfe", 0, 1.125, "H", 3]
    for _ in range(2):
        write_result(work, path := tmp_path / f"work.{suffix}")
        work = plan.allocate(path, metrics=["spend"])
        pd.testing.assert_frame_equal(work, first, check_dtype=False)
    assert "spend" not in plan.allocate(path)


def test_sizes_are_never_dropped():
    plan = planned({"grade": [0, 1], "km": [5, 4]}, columns={"grade": "state", "km": "size"})
    assert plan.allocate({"state": [0, 1], "km": [5, 4]}, metrics="spend")["spend"].equals(
        plan.allocate(metrics="spend")["spend"]
    )
    assert len(plan.allocate({"state": [0], "miles": 2}, columns={"miles": "size"})) == 1
    for call, words in [
        (lambda: plan.allocate({"state": [0, 1], "miles": 2}), "no column 'km'"),
        (lambda: planned({"state": [0], "km": 2}, columns={"km": "sizes"}), "Did you mean 'size'"),
        (lambda: planned({"state": [0, 1], "size": [1, None]}), "size is blank"),
        (lambda: plan.allocate(metrics=[expected("spend")]), "name of a metric"),
        (lambda: plan.allocate(shet="a"), "Did you mean 'sheet'"),
    ]:
        with pytest.raises(ModelError, match=words):
            call()


def test_an_index_of_names_and_dates_are_written(tmp_path):
    units = pd.DataFrame({"state": [0], "built": pd.to_datetime(["2001-02-03"])}, pd.Index(["A7"], name="id"))
    write_result(planned(units).allocate(), path := tmp_path / "work.xlsx")
    assert pd.read_excel(path).iloc[0, :3].tolist() == ["A7", 0, pd.Timestamp("2001-02-03")]
    write_result(planned(path).allocate(), again := tmp_path / "again.xlsx")
    assert pd.read_excel(again).equals(pd.read_excel(path))
