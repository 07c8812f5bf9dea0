"""Regular expressions for the numbers in a range, compared digit by digit and so exactly."""

import math
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from itertools import groupby
from typing import Final

from unspool.stages.calls.shapes import End

_HEX: Final = "0123456789abcdef"
_LARGEST: Final = 10**24
"""A bound with more digits than this, before or after the point, is left out."""
_EXPONENTS: Final = (-323, 308)
_ANY_NUMBER: Final = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?"


def numbers(low: End, high: End, whole: bool) -> str:
    """With a bound, an exponent must follow one digit that is not 0, as in 1e-07 or 2.5E3."""
    possible = low <= high
    low = low if possible and _usable(low) else (-math.inf, 0)
    high = high if possible and _usable(high) else (math.inf, 0)
    if not whole and (low[0], high[0]) == (-math.inf, math.inf):
        return _ANY_NUMBER
    choices = []
    negative = max((-high[0], -high[1]), (1, 0) if whole else (0, 1)), (-low[0], -low[1])
    for sign, (least, most) in (("", (max(low, (0, 0)), high)), ("-", negative)):
        if least <= most and whole:
            choices.append(sign + _naturals(int(least[0]), most[0]))
        elif least <= most:
            choices.append(sign + _either([_decimals(least, most), *_scientific(least, most)]))
    return _either(choices)


def digits(low: int, high: int, width: int, base: int = 10) -> str:
    """`low` to `high`, padded with zeros to `width` digits."""
    if not width:
        return ""
    unit = base ** (width - 1)
    (first, start), (last, stop) = divmod(low, unit), divmod(high, unit)
    if first == last:
        return _digit(first, first) + digits(start, stop, width - 1, base)
    choices = []
    if start:
        choices.append(_digit(first, first) + digits(start, unit - 1, width - 1, base))
        first += 1
    if stop < unit - 1:
        choices.append(_digit(last, last) + digits(0, stop, width - 1, base))
        last -= 1
    if first <= last:
        rest = f"{_digit(0, base - 1)}{{{width - 1}}}" if width > 1 else ""
        choices.append(_digit(first, last) + rest)
    return _either(choices)


def _usable(end: End) -> bool:
    return -_LARGEST < end[0] < _LARGEST and Fraction(end[0]).denominator < _LARGEST


def _either(choices: Iterable[str]) -> str:
    return f"({'|'.join(choices)})"


def _digit(first: int, last: int) -> str:
    spans = [(_HEX[first], _HEX[min(last, 9)])] if first < 10 else []
    if last >= 10:
        spans += [(case(_HEX[max(first, 10)]), case(_HEX[last])) for case in (str.lower, str.upper)]
    inner = "".join(a if a == b else f"{a}-{b}" for a, b in spans)
    return inner if len(inner) == 1 else f"[{inner}]"


def _naturals(low: int, high: Fraction | float) -> str:
    shortest = len(str(low))
    if high == math.inf:
        return _either([digits(low, 10**shortest - 1, shortest), f"[1-9][0-9]{{{shortest},}}"])
    longest = len(str(int(high)))
    choices = [digits(low, min(int(high), 10**shortest - 1), shortest)]
    if longest > shortest + 1:
        choices.append(f"[1-9][0-9]{{{shortest},{longest - 2}}}")
    if longest > shortest:
        choices.append(digits(10 ** (longest - 1), int(high), longest))
    return _either(choices)


def _decimals(low: End, high: End) -> str:
    """Numbers that are not negative and have no exponent."""
    first, last = int(low[0]), math.inf if high[0] == math.inf else int(high[0])
    choices = [_naturals(first + 1, last - 1) + r"(\.[0-9]+)?"] if last - first > 1 else []
    for whole in sorted({first, last} - {math.inf}):
        if (rest := _fraction(low, high, 1, int(whole), r"\.")) is not None:
            choices.append(f"{whole}{rest}")
    return _either(choices)


def _fraction(low: End, high: End, scale: int, written: int, point: str = "") -> str | None:
    """The digits that may follow `written`, in the range times `scale`; None if it is outside."""
    low = max((low[0] * scale - written, low[1]), (0, 0))
    high = min((high[0] * scale - written, high[1]), (1, -1))
    if low > high:
        return None
    if high == (0, 0):
        rest = "0+"
    elif low[0] == 0 and high == (1, -1):
        rest = "0*[1-9][0-9]*" if low[1] else "[0-9]+"
    else:
        runs = groupby(range(10), lambda digit: _fraction(low, high, 10, digit))
        spans = [(list(run), after) for after, run in runs if after is not None]
        rest = _either(_digit(run[0], run[-1]) + after for run, after in spans)
    return f"({point}{rest})?" if low == (0, 0) else point + rest


def _scientific(low: End, high: End) -> Iterable[str]:
    if high[0] == 0:
        return
    first = _power(low[0]) if low[0] else _EXPONENTS[0]
    last = _power(high[0]) if high[0] != math.inf else _EXPONENTS[1]
    for least, most in dict.fromkeys([(first, first), (first + 1, last - 1), (last, last)]):
        unit = Fraction(10) ** least
        start = max((Fraction(low[0]) / unit, low[1]), (Fraction(1), 0))
        stop: End = (10, -1)
        if most == last and high[0] != math.inf:
            stop = (Fraction(high[0]) / unit, high[1])
        if least <= most and start <= stop:
            powers = [rf"\+?0?{_naturals(max(least, 0), most)}"] if most >= 0 else []
            powers += [f"-0?{_naturals(max(-most, 1), -least)}"] if least < 0 else []
            yield f"{_decimals(start, stop)}[eE]{_either(powers)}"


def _power(number: Fraction | float) -> int:
    """The power of ten of its first digit."""
    numerator, denominator = number.as_integer_ratio()
    return Decimal(numerator * 10**50 // denominator).adjusted() - 50
