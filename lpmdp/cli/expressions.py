"""Reads objectives and limits as they are typed: ``2 * cost - P(goal) <= 5``."""

import operator
import re
from collections.abc import Iterable
from typing import Any, NoReturn

from lpmdp.errors import ModelError
from lpmdp.model import MDP
from lpmdp.model.names import nearest, quoted, unknown
from lpmdp.model.spelling import find_typed
from lpmdp.quantities import EachPeriod, Limit, Quantity, Ratio, each_period, expected, probability

_DEEPEST = 50  # brackets and signs
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_RELATIONS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq, "<": operator.lt, ">": operator.gt}
_RELATIONS |= {"≤": operator.le, "≥": operator.ge, "=<": operator.le, "=>": operator.ge, "=": operator.eq}
_RELATION = "|".join(sorted(_RELATIONS, key=len, reverse=True))
_INSIDE = r"(?:[^()]|\([^()]*\))*"
_EACH_PERIOD = r"(?:in )?(?:each|every)[ _-]period"


class Vocabulary:
    """The names that a question may use. A state's name makes a label of that one state, in ``new_labels``."""

    def __init__(self, mdp: MDP, states_too: bool = True):
        self.mdp, self.names, self._states_too = mdp, [*mdp.metrics, *mdp.labels], states_too
        self.new_labels: dict[str, set[Any]] = {}

    def find(self, word: str, label: bool = False) -> str:
        """The name of the label, or else also the metric, that a word stands for."""
        known = list(self.mdp.labels) if label else self.names
        word = word if word in known else word.strip().strip("'\"")
        alike = [name for name in known if name.casefold() == word.casefold()]
        if word in known:
            return word
        if self._states_too and word not in self.mdp.metrics and (state := find_typed(self.mdp.states, [word])[0]) >= 0:
            self.new_labels[word] = {self.mdp.states[state]}
            return word
        if len(alike) == 1:
            return alike[0]
        if not nearest(word, known) and isinstance(self.mdp.states[0], str) and nearest(word, self.mdp.states):
            raise unknown("label or state" if label else "metric, label or state", word, self.mdp.states)
        advice = " Name one with --label NAME=STATE,STATE." * label
        raise ModelError(f"{unknown('label' if label else 'metric or label', word, known)}{advice}")

    def quantity(self, text: str) -> Quantity | Ratio:
        """A linear combination of names and probabilities, or a ratio of two."""
        reader = _Reader(text, self)
        quantity = reader.sum()
        reader.finish()
        if not isinstance(quantity, Quantity | Ratio):
            raise ModelError(f"{quoted(text)} names no metric or label. The model has: {', '.join(self.names)}.")
        return quantity

    def limits(self, texts: Iterable[str]) -> dict[str, Limit]:
        """Limits by name: the one given as in ``budget: cost <= 5``, or their metric's, or else their whole text."""
        titled: list[tuple[str, Limit]] = []
        for text in texts:
            title, _, rest = text.partition(":")
            if not rest or "(" in title or any(":" in name and name in text for name in self.names):
                title, rest = "", text
            titled += [(title.strip(), limit) for limit in _Reader(rest, self).limits()]
        names = [title or limit.name for title, limit in titled]
        limits: dict[str, Limit] = {}
        for name, (title, limit) in zip(names, titled):
            name = name if names.count(name) == 1 else f"{title}: " * bool(title) + str(limit)
            limits[f"{name} ({len(limits) + 1})" if name in limits else name] = limit
        return limits


class _Reader:
    """Recursive descent. The model's names are matched first, so they may hold spaces, signs and brackets."""

    def __init__(self, text: str, vocabulary: Vocabulary):
        self._text, self._at, self._depth, self._vocabulary = text, 0, 0, vocabulary
        names = (name for name in vocabulary.names if not re.fullmatch(_NUMBER, name))
        self._names = "|".join(rf"{re.escape(name)}(?![\w(])" for name in sorted(names, key=len, reverse=True)) or "$."

    def limits(self) -> list[Limit]:
        sides, relations = [self._side()], []
        while relation := self._take(_RELATION):
            relations.append(_RELATIONS[relation])
            sides.append(self._side())
        if self._take(_EACH_PERIOD):
            sides = [each_period(side) if isinstance(side, Quantity | Ratio) else side for side in sides]
        self.finish()
        if not relations:
            self._fail("<=, >= or == and a bound")
        limits = []
        for compare, *pair in zip(relations, sides, sides[1:]):
            if all(isinstance(side, EachPeriod) for side in pair):
                pair = [each_period(pair[0].quantity - pair[1].quantity), 0]
            if all(isinstance(side, float | list) for side in pair):
                raise ModelError(f"The limit {quoted(self._text)} compares two numbers. Name a metric or a label.")
            if any(isinstance(side, list) for side in pair):
                pair = [each_period(side) if isinstance(side, Quantity | Ratio) else side for side in pair]
            limits.append(compare(*pair))
        return limits

    def sum(self) -> Any:
        total = self._product()
        while sign := self._take("[-+\N{MINUS SIGN}]"):
            total = total + self._product() if sign == "+" else total - self._product()
        return total

    def finish(self) -> None:
        if self._take(",(?=\\d)"):
            self._fail("a number with no commas; write 1500 or 1.5, and [1, 2] for a bound in each period")
        if self._text[self._at :].strip():
            self._fail("+, -, * or a comparison")

    def _side(self) -> Any:
        if self._take(_EACH_PERIOD + r"\s*\("):
            inner = self.sum()
            self._need(r"\)", "a closing bracket")
            return each_period(inner)
        if self._peek(self._names) or not self._take(r"\["):
            return self.sum()
        bounds = [self.sum()]
        while self._take(","):
            bounds.append(self.sum())
        self._need(r"\]", "a comma or ]")
        return bounds

    def _product(self) -> Any:
        value = self._factor()
        while sign := self._take("[*/]") or (isinstance(value, float) and self._peek(rf"{self._names}|P\(") and "*"):
            other = self._factor()
            is_ratio = sign == "/" and isinstance(other, Quantity) and not isinstance(value, Ratio)
            if not (is_ratio or isinstance(other, float) or (sign == "*" and isinstance(value, float))):
                raise ModelError(f"{quoted(self._text)} is not linear, nor one ratio. Multiply only by numbers.")
            if sign == "/" and isinstance(other, float) and other == 0:
                raise ModelError(f"{quoted(self._text)} divides by zero. Correct the divisor.")
            value = value * other if sign == "*" else value / other
        return value

    def _factor(self) -> Any:
        find = self._vocabulary.find
        if name := self._take(self._names + r"""|'[^']*'|"[^"]*\""""):
            return expected(find(name))
        if call := self._take(rf"(?:P|prob|probability)\s*\({_INSIDE}\)"):
            inside = call[call.index("(") + 1 : -1]
            words = [inside] if inside in self._vocabulary.names else re.split(r"\s+before\s+", inside, maxsplit=1)
            return probability(*(find(word, label=True) for word in words))
        if number := self._take(_NUMBER):
            return float(number) / 100 if self._take("%") else float(number)
        if opening := self._take(r"[-+(\N{MINUS SIGN}]|(?:E|expected)\s*\("):
            self._depth += 1
            if self._depth > _DEEPEST:
                raise ModelError(f"{quoted(self._text)} is nested more than {_DEEPEST} deep. Simplify it.")
            value = self.sum() if opening[-1] == "(" else self._factor() * (1 if opening == "+" else -1)
            self._depth -= 1
            if opening[-1] == "(":
                self._need(r"\)", "a closing bracket")
            return value
        return expected(find(self._need(r"(?:[^-+*/<>=≤≥(),\[\]]|(?<=\w)-(?=[^\W\d]))+", "a name or a number")))

    def _peek(self, pattern: str) -> re.Match[str] | None:
        return re.compile(rf"\s*+({pattern})", re.IGNORECASE).match(self._text, self._at)

    def _take(self, pattern: str) -> str:
        if match := self._peek(pattern):
            self._at = match.end()
        return match[1] if match else ""

    def _need(self, pattern: str, wanted: str) -> str:
        return self._take(pattern) or self._fail(wanted)

    def _fail(self, wanted: str) -> NoReturn:
        rest = self._text[self._at :].strip()
        place = f"at {quoted(rest)}" if rest else "at its end"
        raise ModelError(f"Cannot read {quoted(self._text)} {place}: expected {wanted}.")
