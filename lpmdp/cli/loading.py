"""From the flags that describe a model and a question to the library's own arguments."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lpmdp.cli.expressions import Vocabulary
from lpmdp.cli.files import Files
from lpmdp.criteria import Average, Criterion, Discounted, Horizon, Total
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.io import read
from lpmdp.model import MDP
from lpmdp.model.by_state import start_vector
from lpmdp.model.names import Names, quoted, unknown
from lpmdp.model.spelling import assignments, find_typed, having, is_spelled, spelling, spellings
from lpmdp.model.uncertainty import L1, Confidence, Uncertainty

_ITEM = re.compile(r"""\s*(?:"([^"]*)"|((?:[^,(]|\((?:[^()]|\([^()]*\))*\)|\()+))""")


def load(flags: dict[str, Any], **options: Any) -> Any:
    """The model in the file, with the labels, metrics, terminal states and start that the flags add."""
    files = Files(flags)
    constant = {name: _number(text, "--metric") for name, text in _assignments(flags["metric"], "--metric")}
    options |= files.model_options() | {"metrics": files.metrics() | constant}
    if flags["constant"]:  # Storm and PRISM take several in one flag
        given = (part for text in flags["constant"] for part in text.split(","))
        options["constants"] = dict(_assignments(given, "--constant"))
    labels: dict[str, list[str]] = {}
    for name, listed in _assignments(flags["label"], "--label"):
        labels.setdefault(name, []).extend(inner or bare.strip() for inner, bare in _ITEM.findall(listed))

    # A reader needs its terminal states before the names are known, so they are given as a test of each name.
    seen: list[Any] = []
    ended = [word for given in flags["terminal"] for word in labels.get(given, [given])]
    options["labels"] = {name: _among(words, []) for name, words in labels.items()}
    options["terminal"] = _among(ended, seen) if ended else None
    try:
        model = read(flags["file"], **options)
    except ModelError as error:
        if seen and "`terminal`" in str(error):  # a misspelt --terminal is then the likeliest cause
            _states(Names("state", seen), ended)
        raise
    mdp = mdp_of(model)
    for name, listed in _assignments(flags["label"], "--label"):
        if mdp.variables and sum("=" in bare and "(" not in bare for _, bare in _ITEM.findall(listed)) > 1:
            raise ModelError(
                f"The label {name}={listed} could need all of these, or any. Give {name}=({listed}) for all, "
                "or a --label for each."
            )
    labelled = {name: _states(mdp.states, words) for name, words in labels.items()}
    options["labels"] = {name: {mdp.states[state] for state in states} for name, states in labelled.items()}
    terminal = _states(mdp.states, ended, mdp)
    options["start"] = _start(mdp, flags["start"])
    missed = not (mdp.terminal[terminal].all() and all(mdp.labels[name][own].all() for name, own in labelled.items()))
    if missed or (options["start"] is not None and model is not mdp):
        model = read(flags["file"], **options | {"terminal": {mdp.states[state] for state in terminal}})
    elif options["start"] is not None:
        model = mdp.replace(start=start_vector(mdp.states, options["start"], "normalize" in options))
    model = mdp_of(model) if flags["observed"] else model
    return model.nominal() if flags["nominal"] and isinstance(model, MDP) else model


def mdp_of(model: Any) -> MDP:
    """An MDP itself, or the one inside a POMDP."""
    mdp: MDP = getattr(model, "mdp", model)
    return mdp


@dataclass(frozen=True)
class Request:
    """A model and a criterion, with the other keyword arguments of `solve` that say what is asked."""

    model: Any
    criterion: Criterion
    question: dict[str, Any]

    @property
    def mdp(self) -> MDP:
        """The model, for a command that needs to see the state."""
        if not isinstance(self.model, MDP):
            raise UnsupportedError("This model has observations. Use lpmdp solve, or --observed to ignore them.")
        return self.model


def request(flags: dict[str, Any]) -> Request:
    """Everything that the model's and the question's flags say."""
    model = load(flags)
    vocabulary = Vocabulary(mdp_of(model), states_too=isinstance(model, MDP))
    criterion = _criterion(flags, vocabulary)
    asked = [name for name in ("maximize", "minimize", "against") if flags.get(name) is not None]
    question: dict[str, Any] = {name: vocabulary.quantity(flags[name]) for name in asked}
    if flags["limit"]:
        question["limits"] = vocabulary.limits(flags["limit"])
    question |= {name: flags[name] for name in ("tolerance", "time_limit") if flags.get(name) is not None}
    if (uncertainty := _uncertainty(flags)) is not None:
        if not isinstance(model, MDP):
            raise UnsupportedError("A POMDP takes no --confidence or --l1. Leave it out, or add --observed.")
        question["uncertainty"] = uncertainty
    return Request(model.replace(labels=vocabulary.new_labels) if vocabulary.new_labels else model, criterion, question)


def _uncertainty(flags: dict[str, Any]) -> Uncertainty | None:
    level, radius = flags.get("confidence"), flags.get("l1")
    if level is not None and radius is not None:
        raise ModelError("--confidence and --l1 are different sets of models. Give one of them.")
    if level is not None and flags["nominal"]:
        raise ModelError("--nominal leaves out the counts that --confidence needs. Give one of them.")
    if level is not None:
        return Confidence(level, flags["sequential"])
    if flags.get("sequential"):
        raise ModelError("--sequential widens a confidence set. Give --confidence LEVEL too.")
    return None if radius is None else L1(radius)


def _criterion(flags: dict[str, Any], vocabulary: Vocabulary) -> Criterion:
    given = [name for name in ("discount", "horizon", "until", "per") if flags[name] is not None]
    given += [name for name in ("total", "average") if flags[name]]
    if len(given) > 1 and given not in (["discount", "horizon"], ["until", "total"], ["per", "average"]):
        raise ModelError(f"--{given[0]} and --{given[-1]} ask different questions. Give one of them.")
    if "horizon" in given and isinstance(flags["discount"], dict):
        return Horizon(flags["horizon"], {vocabulary.find(name): factor for name, factor in flags["discount"].items()})
    if "horizon" in given:
        return Horizon(flags["horizon"], flags["discount"] if "discount" in given else 1.0)
    if "per" in given:
        return Average(vocabulary.find(flags["per"]))
    if "until" in given:
        return Total(vocabulary.find(flags["until"], label=True))
    if given:
        return Total() if flags["total"] else Average() if flags["average"] else Discounted(flags["discount"])
    if (declared := vocabulary.mdp.discount) is None:
        raise ModelError("Say how rewards add up: --discount G, --horizon N, --total, --until LABEL or --average.")
    return Total() if declared == 1 else Discounted(declared)


def _assignments(texts: Iterable[str], flag: str) -> Iterable[tuple[str, str]]:
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise ModelError(f"{flag} takes NAME={'STATE,STATE' if flag == '--label' else 'X'}, not {quoted(text)}.")
        yield name, value


def _number(text: str, flag: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ModelError(f"{flag} needs a number after the =, not {quoted(text)}.") from None


def _among(words: Sequence[str], seen: list[Any]) -> Callable[[Any], bool]:
    """A test of whether a state is one of these, which notes the states that it is asked about."""
    whole, bare = {spelling(word) for word in words}, {text for word in words for text in spellings(word)}

    wanted = list(filter(None, map(assignments, words)))

    def test(state: Any) -> bool:
        seen.append(state)
        own = dict(zip(state._fields, state)) if wanted and hasattr(state, "_fields") else {}
        if any(all(name in own and is_spelled(own[name], text) for name, text in one.items()) for one in wanted):
            return True
        return spelling(state) in (bare if isinstance(state, tuple) else whole)

    return test


def _states(states: Names, words: Sequence[str], mdp: MDP | None = None) -> list[int]:
    """The positions of the states that the words name or describe, as ``stock=0`` does. With a model, also by label."""
    positions: list[int] = []
    labels = {} if mdp is None else mdp.labels
    described = [word for word in words if states.variables and assignments(word)]
    for word in described:
        if not (mask := having(states, assignments(word))).any():
            raise ModelError(f"No state has {word}. lpmdp info shows the values of each variable.")
        positions += mask.nonzero()[0].tolist()
    words = [word for word in words if word not in described]
    for word, position in zip(words, find_typed(states, words).tolist()):
        if position < 0 and word not in labels:
            raise unknown("state", word, [*labels, *states] if labels and isinstance(states[0], str) else states)
        positions += [position] if position >= 0 else labels[word].nonzero()[0].tolist()
    return positions


def _start(mdp: MDP, words: Sequence[str]) -> Any:
    """Uniform over states and labels, or as in ``new=0.7``."""
    weighted = [word for word in words if "=" in word and not _is_about_states(mdp.states, word)]
    if not weighted:
        return {mdp.states[state] for state in _states(mdp.states, words, mdp)} if words else None
    if len(weighted) < len(words):
        raise ModelError("Give every --start a probability, as in --start new=0.7, or give none.")
    start: dict[Any, float] = {}
    for name, _, share in (word.rpartition("=") for word in words):
        for state in map(mdp.states.__getitem__, chosen := _states(mdp.states, [name])):
            start[state] = start.get(state, 0.0) + _number(share, "--start") / len(chosen)
    return start


def _is_about_states(states: Names, word: str) -> bool:
    """Whether a word with an ``=`` is a state or describes some, as opposed to giving a probability."""
    if states.variables and (assigned := assignments(word)):
        return bool(assigned.keys() <= set(states.variables) or find_typed(states, [word.rpartition("=")[0]])[0] < 0)
    return bool(find_typed(states, [word])[0] >= 0)
