"""Finds text that should not be taken for levels: numbers, dates, identifiers and free text."""

import re
from collections.abc import Mapping
from typing import Any

from .cells import UnreadableError

_FEW = 20  # distinct numbers or dates, which may well be grades or the waves of a survey
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_GAP = re.compile(r"[?.\-–—_*]*|#?n[/.]?a\.?|<na>|nan|null|none|missing|unknown", re.IGNORECASE)
_CODE = re.compile(r"0\d+")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d.*)?")
_OVERRIDE = "If these are categories, name the column in categorical_features."


def _commonest(counts: Mapping[Any, int]) -> Any:
    return min(counts, key=lambda value: (-counts[value], str(value)))


def _matching(pattern: re.Pattern[str], counts: Mapping[Any, int]) -> dict[Any, int]:
    return {value: n for value, n in counts.items() if pattern.fullmatch(str(value).strip())}


def _are_codes(numbers: Mapping[Any, int], strays: Mapping[Any, int]) -> bool:
    """Such as postal codes: digits with leading zeros, or all of one length."""
    if not all(type(value) is str and value.isdecimal() for value in numbers):
        return False
    lengths = set(map(len, numbers))
    return bool(_matching(_CODE, numbers)) or (
        not strays and len(lengths) == 1 and min(lengths) > 3
    )


def _refuse_numbers(counts: Mapping[Any, int]) -> None:
    numbers = _matching(_NUMBER, counts)
    strays = {value: n for value, n in counts.items() if value not in numbers}
    gaps = _matching(_GAP, strays)
    if sum(numbers.values()) <= sum(strays.values()) - sum(gaps.values()):
        return
    if _are_codes(numbers, strays):
        return
    commas = {value: n for value, n in numbers.items() if "," in str(value)}
    many, fractions = len(numbers) > _FEW, any("." in str(value) for value in numbers)
    if commas:
        fault = f"{_commonest(commas)!r:.60} has a comma. Read it with decimal=',' or thousands=','"
    elif gaps or (strays and (many or fractions)):
        fault = (
            f"it also holds {_commonest(gaps or strays)!r:.60}. Replace such values by gaps "
            "(na_values in pandas.read_csv) and convert the column to numbers"
        )
    elif many:
        fault = f"they are stored as text, such as {_commonest(numbers)!r:.60}. Convert them"
    else:
        return
    raise UnreadableError(f"is mostly numbers, but {fault}. {_OVERRIDE}")


def require_levels(counts: Mapping[Any, int], is_text: bool, stream: bool) -> None:
    """``counts`` says how often each value occurs."""
    rows = sum(counts.values())
    if is_text:
        _refuse_numbers(counts)
        dates = _matching(_DATE, counts)
        if len(dates) > _FEW and 2 * sum(dates.values()) > rows:
            raise UnreadableError(
                f"holds dates as text, such as {_commonest(dates)!r:.60}. Parse it, with "
                f"pandas.to_datetime or Polars' str.to_datetime. {_OVERRIDE}"
            )
    # The margin lets a few rows all differ, and a stream has yet to repeat its levels.
    if len(counts) > (0.95 if stream else 0.9) * rows + 5:
        raise UnreadableError(
            f"has {len(counts):,} distinct values in {rows:,} rows, such as "
            f"{_commonest(counts)!r:.60}. Nothing can be learned from an identifier or from free "
            f"text: drop it, or make it the index. {_OVERRIDE}"
        )
