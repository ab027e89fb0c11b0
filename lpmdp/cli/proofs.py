"""What the command ``verify`` reports."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from typing import Any

from lpmdp.question import ask
from lpmdp.verify.verdict import Certificate

_DIGITS = 17  # enough to tell any two floats apart


def findings(claim: str, certificate: Certificate, exact: bool, asked: Any) -> tuple[str, dict[str, Any]]:
    """The text, and the same as a record. In the text, both bounds are rounded outwards."""
    posed = {name: asked.question.get(name) for name in ("maximize", "minimize", "limits", "start")}
    question = ask(asked.mdp, **posed).describe(asked.criterion)
    if (uncertainty := asked.question.get("uncertainty", asked.mdp.uncertainty)) is not None:
        question += f", at worst over {uncertainty}"
    record: dict[str, Any] = {"question": question, "claim": claim, "exact": exact}
    heading = f"Question: {question}\nThe proof holds in {'exact fractions' if exact else 'float64'}"
    if claim == "infeasible":
        return f"{heading}: there is no feasible policy.", record
    record |= {name: float(getattr(certificate, name)) for name in ("lower", "upper", "gap")}
    lower, upper = _decimal(certificate.lower, ROUND_FLOOR), _decimal(certificate.upper, ROUND_CEILING)
    width = Context(2, ROUND_CEILING).subtract(Decimal(upper), Decimal(lower))
    return f"{heading}: its policy is within {width:g} of optimal.\nLower bound: {lower}\nUpper bound: {upper}", record


def _decimal(number: float, rounding: str) -> str:
    numerator, denominator = Fraction(number).as_integer_ratio()
    return f"{Context(_DIGITS, rounding).divide(numerator, denominator):g}"
