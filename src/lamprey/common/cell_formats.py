"""Writes a spreadsheet's number or date as its cell's format shows it."""

import calendar
import re
from datetime import date, datetime, time
from decimal import ROUND_HALF_UP, Decimal, localcontext

# Excel shows these as each computer's own short date, so no one text is right.
LOCAL_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}
# Text in quotes or after a backslash, padding, and a colour or a language in brackets.
_LITERAL = r'"[^"]*"|\\.|[_*].|\[[^\]]*\]'
_DIGITS = r"([#0][#0,]*)(?:\.([#0]+))?(E\+00)?"
_NUMBER_PARTS = re.compile(rf"{_LITERAL}|General|{_DIGITS}|.", re.IGNORECASE)
_DATE_PARTS = re.compile(rf"{_LITERAL}|AM/PM|y+|m+|d+|h+|s+|.", re.IGNORECASE)


def shown(value: object, form: str) -> str:
    """Returns a cell's text. Raises ValueError for an unknown format, such as a fraction."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, "General" if form == "@" else form)
    if isinstance(value, time):
        value = datetime.combine(date.min, value)
    if isinstance(value, datetime):
        return _date(value, LOCAL_DATES.get(form, form).split(";")[0])
    raise ValueError(form)


def _literal(part: str) -> str:
    if re.fullmatch(r"\[[<>=].*|[?/0#]", part):
        raise ValueError(part)
    if part[0] in '"\\':
        return part[1:].removesuffix('"') if part[0] == '"' else part[1:]
    return "" if part[0] in "_*[" else part


def _number(value: float, form: str) -> str:
    # A format may have a section each for positive numbers, negative ones and zero.
    sections = form.split(";")
    place = 1 if value < 0 else 2 if value == 0 else 0
    has_section = place < len(sections) and sections[place] != "@"
    parts = list(_NUMBER_PARTS.finditer(sections[place if has_section else 0]))
    if len([part for part in parts if part[1]]) > 1:
        raise ValueError(form)
    # Excel keeps 15 digits.
    size = Decimal(f"{abs(value):.15g}") * (100 if any(part[0] == "%" for part in parts) else 1)
    sign = "-" if value < 0 and not has_section else ""
    return sign + "".join(_number_part(size, part) for part in parts)


def _number_part(size: Decimal, part: re.Match[str]) -> str:
    whole, decimals = part[1], part[2] or ""
    if not whole:
        return f"{size:f}" if part[0].lower() == "general" else _literal(part[0])
    if part[3]:
        return f"{float(size):.{len(decimals)}E}"
    with localcontext(rounding=ROUND_HALF_UP):
        rounded = f"{size:{',' if ',' in whole else ''}.{len(decimals)}f}"
    before, _, after = rounded.partition(".")
    before = before.lstrip("0").zfill(whole.count("0"))
    return f"{before}.{after.rstrip('0').ljust(decimals.count('0'), '0')}" if decimals else before


def _date(when: datetime, form: str) -> str:
    parts = _DATE_PARTS.findall(form)
    kinds = [part[0].lower() if part[0].isalpha() else "" for part in parts]
    hour = (when.hour - 1) % 12 + 1 if "a" in kinds else when.hour
    numbers = {"m": when.month, "d": when.day, "h": hour, "s": when.second}
    names = {"m": calendar.month_name[when.month], "d": calendar.day_name[when.weekday()]}

    def text(place: int, part: str) -> str:
        kind, before, after = kinds[place], "".join(kinds[:place]), "".join(kinds[place + 1 :])
        if part.upper() == "AM/PM":
            return "AM" if when.hour < 12 else "PM"
        if kind == "y":
            return f"{when.year}" if len(part) > 2 else f"{when.year % 100:02}"
        if kind in names and len(part) > 2:
            return names[kind][: {3: 3, 5: 1}.get(len(part))]
        is_minutes = kind == "m" and (before.endswith("h") or after.startswith("s"))
        if kind in numbers:
            return str(when.minute if is_minutes else numbers[kind]).zfill(len(part))
        return part if part == "/" else _literal(part)

    return "".join(text(place, part) for place, part in enumerate(parts))
