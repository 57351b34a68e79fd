"""Finding a date in what was typed into the worklist's search."""

from datetime import date

from haustra.spreadsheets.typed_dates import possible_days

_MOST_WORDS = 3


def split_days(text: str, today: date) -> tuple[str, list[str]]:
    """The rest of the text, and every day, as YYYYMMDD, that the date in it may mean."""
    words = text.split()
    for length in range(1, _MOST_WORDS + 1):
        for start in range(len(words) - length + 1):
            if days := possible_days(" ".join(words[start : start + length]), today):
                return " ".join(words[:start] + words[start + length :]), days
    return text, []
