"""What the command ``verify`` reports."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from fractions import Fraction
from typing import Any

from lpmdp.verify.verdict import Certificate

_DIGITS = 17  # enough to tell any two floats apart


def findings(claim: str, certificate: Certificate, exact: bool) -> tuple[str, dict[str, Any]]:
    """The text, and the same as a record. Both bounds are rounded outwards."""
    arithmetic = "exact fractions" if exact else "float64, allowing for its rounding"
    record: dict[str, Any] = {"claim": claim, "exact": exact}
    if claim == "infeasible":
        return f"The proof holds in {arithmetic}: the question has no feasible policy.", record
    lower, upper = _decimal(certificate.lower, ROUND_FLOOR), _decimal(certificate.upper, ROUND_CEILING)
    text = f"The proof holds in {arithmetic}: its policy is optimal.\nLower bound: {lower}\nUpper bound: {upper}"
    record |= {"lower": float(certificate.lower), "upper": float(certificate.upper)}
    if exact:
        record |= {"lower_decimal": lower, "upper_decimal": upper}
    return text, record


def _decimal(number: float, rounding: str) -> str:
    numerator, denominator = Fraction(number).as_integer_ratio()
    return f"{Context(_DIGITS, rounding).divide(numerator, denominator):g}"
