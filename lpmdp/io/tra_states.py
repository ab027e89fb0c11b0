"""What the files beside a ``.tra`` say about its states: labels in a ``.lab``, and variables in a ``.sta``."""

import re
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Mask
from lpmdp.errors import ModelError
from lpmdp.io.explicit import label_masks
from lpmdp.io.tra_rows import Rows, Source
from lpmdp.io.umb_valuations import MAX_VARIABLES
from lpmdp.model.names import quoted

_DECLARED = re.compile(r'\s*([0-9]+)\s*=\s*"([^"]+)"')
_AS_CSV = bytes.maketrans(b":", b","), b"() \t"


def require_states(rows: Rows, n_states: int, *columns: int) -> None:
    """Raises unless these columns hold only the numbers of states."""
    for states in (rows.integers[column] for column in columns):
        if states.max(initial=0) >= n_states:
            row = (states >= n_states).argmax()
            raise ModelError(f"Line {rows.line[row]} has state {states[row]}, but they run from 0 to {n_states - 1}.")


def read_labels(source: Source, n_states: int) -> dict[str, Mask]:
    """PRISM declares ``0="init"`` and lists numbers. Storm declares names between ``#DECLARATION`` and ``#END``."""
    _, heading = source.heading()
    if heading.upper() == "#DECLARATION":
        names = {
            name: name
            for text in takewhile(lambda text: text.upper() != "#END", source.lines())
            for name in text.split()
        }
        if any(name.isdigit() for name in names):
            raise ModelError("The declaration of the labels has no '#END'. Add it.")
    elif re.fullmatch(f"(?:{_DECLARED.pattern})+", heading):
        names = dict(_DECLARED.findall(heading))
    else:
        raise ModelError(f"It begins with {quoted(heading)}. Expected '#DECLARATION', or labels such as 0=\"init\".")
    rows = source.rows("state: labels", 1, has_number=False)
    require_states(rows, n_states, 0)
    for code, text in enumerate(rows.words):
        for word in (word for word in text.split() if word not in names):
            line = rows.line[(rows.word == code).argmax()]
            raise ModelError(f"Line {line} has the label {quoted(word)}, which is not declared. Declare it at the top.")
    (state,), code_of = rows.integers, np.zeros(n_states, np.int32)
    code_of[state] = rows.word
    for row in np.flatnonzero(code_of[state] != rows.word)[:1]:
        raise ModelError(f"State {state[row]} of line {rows.line[row]} comes twice. Give all its labels in one line.")
    return label_masks(([names[word] for word in text.split()] for text in rows.words), code_of, names.values())


def read_variables(source: Source, n_states: int) -> dict[str, NDArray[Any]]:
    """PRISM lists ``(x,y)``, and then ``0:(3,true)`` for each state."""
    import pyarrow as pa
    import pyarrow.csv

    _, heading = source.heading()
    names = [name.strip() for name in heading[1:-1].split(",")]
    if heading[:1] + heading[-1:] != "()" or not all(names) or not len(names) == len(set(names)) <= MAX_VARIABLES:
        raise ModelError(f"It begins with {quoted(heading)}. Expected up to {MAX_VARIABLES:,} variables, as in (x,y).")
    text = source.rest()
    text = re.sub(rb"#.*", b"", text) if b"#" in text else text
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text.translate(*_AS_CSV)),
            pyarrow.csv.ReadOptions(column_names=list(map(str, range(len(names) + 1))), use_threads=False),
            pyarrow.csv.ParseOptions(quote_char=False),
            pyarrow.csv.ConvertOptions(null_values=[]),
        )
    except pa.ArrowInvalid as error:
        raise ModelError(f"Expected 'state:(values)' with {len(names)} values in each line: {error!s:.200}") from None
    for name, column in zip(["state", *names], table.columns):
        if column.type not in (pa.int64(), pa.bool_()):
            raise ModelError(f"The values of {quoted(name)} are not all whole numbers, or all true and false.")
    state, *columns = (column.to_numpy() for column in table.columns)
    order = np.argsort(state, kind="stable")
    if len(state) != n_states or (state[order] != np.arange(n_states)).any():
        raise ModelError(f"It does not list the states 0 to {n_states - 1} once each. Export it with the .tra.")
    return {name: column[order] for name, column in zip(names, columns)}
