"""The headings that people give a table's columns, and what each of them stands for."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lpmdp.errors import ModelError
from lpmdp.model.columns import OBJECTIVES, heading_key, lacking, missing
from lpmdp.model.names import listing, quoted, unknown

Columns = Mapping[Any, str] | Sequence[str] | None

_PRIMES = str.maketrans("\u2032\u2019\u00b4", "'''")
# Each as `heading_key` leaves it. One stands in only for a column that the table lacks, and only if it has no rival.
_SYNONYMS = {
    "state": "s states stateid from fromstate statefrom current currentstate source sourcestate src origin startstate "
    "obs",
    "action": "a actions actionid act choice decision",
    "next_state": "s' sp sprime snext nexts state' next nextstates statenext to tostate stateto newstate successor "
    "nextstateid target targetstate dest destination dst endstate resultstate nextobs",
    "probability": "p pr proba probs probabilities transitionprobability transitionprob transprob p(s'|s,a) t(s,a,s')",
    "reward": "r rewards r(s) r(s,a) r(s,a,s')",
    "cost": "costs",
    "value": "v values v(s)",
    "model": "models",
    "count": "counts",
    "size": "sizes",
    "q": "qvalue qvalues q(s,a)",
}
_RATES = {"rate", "rates", "transitionrate", "intensity"}  # stand in for the probability, if no other column does
RATE_TABLE_KEYS = {*_RATES, "probability", *_SYNONYMS["probability"].split()}  # a table of rates has just one of them
INDEX = ""  # in `columns`, the column before the first heading, where pandas and R write a table's index


class MissingColumn(ModelError):
    """A table lacks a required heading."""


class Renaming:
    """Finds a table's columns: by what the user says in ``columns``, and then by the usual synonyms.

    Attributes
    ----------
    listed
        The headings of a table that has none of its own, or ``None``.
    takes_columns
        Whether the user can give ``columns`` for this table, so that a message may advise it.
    """

    def __init__(
        self, required: Sequence[str], columns: Columns = None, optional: Sequence[str] = (), takes_columns: bool = True
    ):
        self.required, self._optional, self.takes_columns = required, optional, takes_columns
        self._chosen: Mapping[Any, str] = {}
        self.listed: list[str] | None = None
        if isinstance(columns, Mapping):
            self._chosen = columns
        elif isinstance(columns, Iterable) and not isinstance(columns, str):
            self.listed = list(columns)
        ours = self._chosen.values() if self.listed is None else self.listed
        if not (columns is None or columns is self._chosen or self.listed) or not all(map(_is_heading, ours)):
            raise ModelError(
                f"`columns` is {quoted(columns)}. Give a dict from the table's headings to lpmdp's, or a list of "
                "headings for a table that has none."
            )
        if self.listed is not None and (absent := missing(self(self.listed), required)):
            raise MissingColumn(f"`columns` lacks {absent[0]!r}. List a heading for each column, in the table's order.")

    def __call__(self, headings: Sequence[Any]) -> list[Any]:
        """The headings, with lpmdp's in place of those that stand for them."""
        meanings = self.meanings(headings)
        return [meanings.get(position, heading) for position, heading in enumerate(headings)]

    def with_states_in_index(self) -> "Renaming":
        """The same, with the column before the first heading as the state."""
        return Renaming(self.required, {**self._chosen, INDEX: "state"}, self._optional, self.takes_columns)

    def once_headed(self) -> "Renaming":
        """The same, for a table that a reader has already put under the listed headings."""
        return Renaming(self.required, self._chosen, self._optional, self.takes_columns)

    def for_another_table(self) -> "Renaming":
        """The same, for a second table that need not have the columns which the user has renamed."""
        return Renaming(self.required, self._chosen, takes_columns=False)

    def headed(self, frame: Any) -> Any:
        """A DataFrame under the listed headings, if there are any."""
        if self.listed is not None and len(self.listed) != frame.shape[1]:
            raise ModelError(
                f"`columns` lists {len(self.listed)} headings, but the table has {frame.shape[1]} columns. List one "
                "for each."
            )
        return frame if self.listed is None else frame.set_axis(self.listed, axis=1)

    def meanings(self, headings: Sequence[Any]) -> dict[int, str]:
        """lpmdp's heading for the position of each column that needs another. Rates count as the probability."""
        return self._named(headings) | dict.fromkeys(self.rate_column(headings), "probability")

    def rate_column(self, headings: Sequence[Any]) -> list[int]:
        """The position of the one column of rates, if the table has that in place of probabilities."""
        named = self._named(headings)
        keys = [heading_key(named.get(position, heading)) for position, heading in enumerate(headings)]
        found = [position for position, key in enumerate(keys) if key in RATE_TABLE_KEYS]
        return found if len(found) == 1 and keys[found[0]] in _RATES and "probability" in self.required else []

    def _named(self, headings: Sequence[Any]) -> dict[int, str]:
        keys = [heading_key(heading).translate(_PRIMES) for heading in headings]
        meanings: dict[int, str] = {}
        for theirs, ours in self._chosen.items():
            meanings |= dict.fromkeys(_positions(theirs, headings), ours)
        present = {heading_key(meanings.get(position, key)) for position, key in enumerate(keys)}
        free_style = False
        for name in (*self.required, *self._optional, *OBJECTIVES):
            synonyms = _SYNONYMS[name].split()
            if name not in self.required and not free_style:  # beside lpmdp's own headings, `r` is any metric
                synonyms = [] if name in OBJECTIVES else [synonym for synonym in synonyms if len(synonym) > 1]
            found = [position for position, key in enumerate(keys) if key in synonyms and position not in meanings]
            if heading_key(name) not in present and len(found) == 1:
                meanings[found[0]] = name
                free_style |= name in self.required
        return meanings

    def require(self, headings: Sequence[Any]) -> None:
        """Raises unless these headings hold the required columns, and all those that the user has renamed."""
        for theirs in (theirs for theirs in self._chosen if self.takes_columns and not _positions(theirs, headings)):
            raise unknown("column to rename called", theirs, headings)
        if missing(self(headings), self.required):
            raise MissingColumn(self.lacking(headings))

    def lacking(self, headings: Sequence[Any]) -> str:
        """A message about the columns that these headings lack."""
        renamed = [heading for heading in self(headings) if not _is_blank(heading)]
        return f"{lacking(renamed, self.required)} {self._remedy(renamed)}"

    def _remedy(self, headings: Sequence[Any]) -> str:
        absent, width = missing(headings, self.required), len(headings)
        if not self.takes_columns:
            return f"Give the table a row of headings with {listing(self.required, len(self.required))}."
        for ours, theirs in self._chosen.items():
            if ours in absent and _positions(theirs, headings):
                return f"The table's own heading comes first, as in columns={{{theirs!r}: {ours!r}}}."
        advice = f"Say which column that is, as in columns={{'HEADING': {absent[0]!r}}}."
        if absent == ["action"]:
            advice += " If there is none, add one; for a Markov chain, it has the same name in every row."
        elif absent == ["probability"]:
            advice += " If the rows are observed transitions, use MDP.from_counts or read with counts=True."
        elif absent == ["next_state", "probability"]:
            advice += (
                " If there is a column for each next state, give MDP.from_table a row for each outcome, through "
                "pandas.melt with var_name='next_state' and value_name='probability'."
            )
        elif len(absent) == len(self.required):
            example = [*self.required, *self._optional[: max(width - len(self.required) - 1, 0)]]
            example += ["reward"] * (width > len(example))
            if width > 1 or len(self.required) > 1:
                advice += f" If there are no headings, list them all in order, as in columns={example}."
            if len(self.required) == 1:
                advice += " If no column names the states, add one, or give the metric as an array."
        return advice


def _positions(theirs: Any, headings: Sequence[Any]) -> list[int]:
    """The columns with this heading, or else those that have it but for case and separators."""
    if theirs == INDEX:
        first = next((position for position, heading in enumerate(headings) if not _is_blank(heading)), 0)
        return [first - 1] if first else []
    exact = [position for position, heading in enumerate(headings) if str(heading).strip() == str(theirs)]
    return exact or [place for place, heading in enumerate(headings) if heading_key(heading) == heading_key(theirs)]


def _is_blank(heading: Any) -> bool:
    return heading is None or not str(heading).strip()


def _is_heading(heading: Any) -> bool:
    return isinstance(heading, str) and bool(heading.strip())
