"""How to load the kinds of file that `read` does not, since they have no fixed layout or need another program."""

from pathlib import Path

# For each suffix: what the lines assume, and the lines.
_RECIPES: dict[str, tuple[str, ...]] = {
    ".mat": (
        "if it holds P(s, s', a) and R(s, a), as in the MDP toolbox. If P is a cell array, leave out action_axis",
        "import scipy.io, lpmdp; data = scipy.io.loadmat({path!r}, squeeze_me=True)",
        "mdp = lpmdp.MDP.from_arrays(data['P'], data['R'], action_axis=2)",
    ),
    ".json": (
        "if it holds a list of rows with state, action, next_state and probability. Otherwise read it with json.load, "
        "and give its arrays to MDP.from_arrays, or its table P[state][action] to MDP.from_gymnasium",
        "import pandas, lpmdp; rows = pandas.read_json({path!r}, precise_float=True)",
        "mdp = lpmdp.MDP.from_table(rows)",
    ),
    ".npy": (
        "if it holds the transitions, and you have the rewards",
        "import numpy, lpmdp; transitions = numpy.load({path!r})",
        "mdp = lpmdp.MDP.from_arrays(transitions, rewards)",
    ),
    ".pomdpx": (
        "once you have its tables as arrays T[a, s, s'], O[a, s', z] and R[s, a]. If pomdpconvert made it, read the "
        ".pomdp file instead",
        "import lpmdp; mdp = lpmdp.MDP.from_arrays(T, R, action_axis=0)",
        "pomdp = lpmdp.POMDP(mdp, O)",
    ),
    **dict.fromkeys(
        [".xls", ".ods"],
        (
            "if it holds a table with state, action, next_state and probability; or save it as .xlsx",
            "import pandas, lpmdp; rows = pandas.read_excel({path!r})",
            "mdp = lpmdp.MDP.from_table(rows)",
        ),
    ),
}


def recipe_for(path: Path) -> str | None:
    """A message that ends in the lines of Python that load such a file."""
    if path.suffix.lower() not in _RECIPES:
        return None
    condition, *lines = _RECIPES[path.suffix.lower()]
    code = "".join(f"\n    {line.format(path=str(path))}" for line in lines)
    return f"lpmdp does not read {path.suffix} files. These lines of Python load it, {condition}:{code}"
