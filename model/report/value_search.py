"""Finds an argument's value in a text, however JSON or a person spelled it."""

import json
import re
from typing import Final

# In JSON text, the letter of an escape such as \n is no part of the next word.
_WORD_BEFORE: Final = re.compile(r"(?<!\\)[^\W_]$")
_NUMBER_BEFORE: Final = re.compile(r"(?<!\\)\w$|\d[.,:/]$|\w-$")
_NUMBER_AFTER: Final = re.compile(r"\d|\.\d*[1-9]|,\d{3}(?!\d)|[-:/]\d|[a-z]+\d")


class ValueSearch:
    """Finds a value as a whole word, so that `O-1` is not found in `O-17`, nor 5 in 1.5."""

    def __init__(self, value: str | float) -> None:
        if isinstance(value, str):
            text = value.strip()
            quoted = (json.dumps(text), json.dumps(text, ensure_ascii=False))
            spellings = {text, *(spelled[1:-1] for spelled in quoted)}
        else:
            number = int(value) if isinstance(value, float) and value.is_integer() else value
            spellings = {str(number), f"{number:,}"}
        self._spellings = sorted({spelled.lower() for spelled in spellings})
        self._is_number = not isinstance(value, str)

    def find(self, text: str) -> tuple[int, int] | None:
        """Where the value first starts and ends, in any letter case."""
        text = text.lower()
        for spelled in self._spellings:
            start = text.find(spelled)
            while start >= 0:
                if self._stands_alone(text, start, end := start + len(spelled)):
                    return start, end
                start = text.find(spelled, end)
        return None

    def _stands_alone(self, text: str, start: int, end: int) -> bool:
        before, after = text[max(start - 2, 0) : start], text[end : end + 12]
        if self._is_number:
            if "." in text[start:end]:
                after = after.lstrip("0")
            return not (_NUMBER_BEFORE.search(before) or _NUMBER_AFTER.match(after))
        joined_before = text[start].isalnum() and _WORD_BEFORE.search(before)
        return not (joined_before or (text[end - 1].isalnum() and after[:1].isalnum()))
