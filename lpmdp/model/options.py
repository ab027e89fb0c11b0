"""The options that every constructor and reader takes, and the checks on them that need no model."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, TypedDict

from lpmdp.errors import ModelError
from lpmdp.model import by_state
from lpmdp.model.draft import Normalize
from lpmdp.model.names import quoted, unknown


class Options(TypedDict, total=False):
    """What every constructor and reader also takes. `MDP` describes each."""

    metrics: Mapping[str, Any] | None
    labels: Mapping[str, Any] | None
    start: Any
    terminal: Any
    discount: float | None
    normalize: Normalize
    rates: bool


def require_options(given: Iterable[str], others: Iterable[str] = ()) -> None:
    """Raises unless each option is one that every constructor takes, or one of the others."""
    known = [*Options.__annotations__, *others]
    for option in (option for option in given if option not in known):
        if option in ("reward", "rewards"):
            raise ModelError(f"There is no option {option!r} here. Give metrics={{'reward': ...}}.")
        raise unknown("option", option, known)


def by_name(given: Mapping[str, Any] | None, option: str) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(name, str) and name for name in given):
        advice = " For a file, give metrics=read_metrics(path)." * (
            option == "metrics" and isinstance(given, str | PathLike)
        )
        raise ModelError(f"`{option}` must be a dict whose keys are names, as text. Found {quoted(given)}.{advice}")
    return given


def with_rewards(metrics: Mapping[str, Any] | None, rewards: Any) -> Mapping[str, Any]:
    metrics = by_name(metrics, "metrics")
    if rewards is not None and "reward" in metrics:
        raise ModelError("The metric 'reward' was given twice, as `rewards` and in `metrics`. Leave one out.")
    return metrics if rewards is None else {"reward": rewards, **metrics}


def checked_discount(given: Any) -> float | None:
    if given is None:
        return None
    value = by_state.numbers(given, "the discount")
    if value.ndim or not 0 <= value <= 1:
        raise ModelError(f"The discount is {quoted(given)}. Give a number from 0 to 1.")
    return float(value)
