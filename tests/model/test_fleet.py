import pandas as pd
import pytest

from lpmdp import MDP, Fleet, LpmdpError

PUMP = MDP.from_pairs([[0.9, 0.1], [0, 1]], [0, 1], [0, 0], states=["up", "down"])
ROAD = MDP.from_pairs([[1, 0, 0]] * 3, range(3), [0] * 3)
MODELS = {"pump": PUMP, "road": ROAD}


@pytest.mark.parametrize(
    "text",
    [
        "id,model,state,size\n#1,pump,down,1.5\n2,road,2,3\n",
        "Our assets\n\nID;Model;State;Size\n#1;PUMP; Down ;1,5\n\n2;road;2;3\n;;;\n",
        "\ufeffid\tmodel\tstate\tsize\r\n# a remark\r\n#1\tpump\tdown\t1.5\r\n2\troad\t2.0\t3\r\n",
    ],
)
def test_a_table_as_people_save_it(text, tmp_path):
    (path := tmp_path / "units.csv").write_text(text, "utf-8")
    members = Fleet(MODELS, path).members
    assert members.state.tolist() == [1, 4] and members.size.tolist() == [1.5, 3]


def test_a_files_numbers_are_numbers_and_its_codes_stay_text(tmp_path):
    (path := tmp_path / "units.csv").write_text(
        "model,state,year,code,part,toll\nPump,up,1999,007,1.1,2.50\nroad,2,2001,10,1.10,\n"
    )
    rows = [["pump", "up", 1999, "007", "1.1", 2.5], ["road", 2, 2001, "10", "1.10", 0]]
    assert Fleet(MODELS, path).units.fillna(0).values.tolist() == rows


@pytest.mark.parametrize(
    ("units", "words"),
    [
        ({"model": ["pump", "raod"], "state": "up"}, "no model 'raod'. Did you mean 'road'"),
        ({"model": ["pump", "road"], "state": "up"}, "a unit of the model 'road'.* no state 'up'"),
        ({"model": ["pump", "pump"], "state": ["up", None]}, "state is blank"),
        ({"state": ["up"]}, "no column 'model'"),
        ({"model": ["pump"], "condition": "up"}, "'state'"),
        ({"model": ["pump"], "state": "up", "count": 1.5}, "count is 1.5"),
        ({"model": ["pump"], "state": "up", "size": -1}, "size is -1"),
        ({"model": ["pump"], "state": "up", "count": 0}, "0 units"),
    ],
)
def test_a_bad_unit_is_named(units, words):
    with pytest.raises(LpmdpError, match=words):
        Fleet(MODELS, pd.DataFrame(units))


def test_a_bad_model_is_named():
    timed = MDP.from_pairs([[0, 1.0], [1.0, 0]], [0, 1], [0, 0], rates=True)
    for models, words in [([PUMP], "by name"), ({"a": "a.csv"}, "'a' is a str"), ({"a": timed}, "'a' has rates")]:
        with pytest.raises(LpmdpError, match=words):
            Fleet(models, {"state": [0]})
