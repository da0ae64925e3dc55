"""Sizes and durations as people type them. Sizes are binary, as in HTCondor and Docker: 1G is 1024M."""

import math
import re
from datetime import timedelta
from typing import Annotated, Final, Literal

from pydantic import BeforeValidator, PlainSerializer

MIB = 2**20
GIB = 2**30
AUTO: Final = "auto"
_NUMBER = r"(\d+(?:\.\d+)?|\.\d+)"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])i?b?|b)", re.I)
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")
_SPAN = re.compile(rf"{_NUMBER}\s*(d(?:ays?)?|h(?:(?:ou)?rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*", re.I)
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_MAX_SIZE = 2**50
_MAX_SECONDS = 366 * 86400


def parse_size(text: object, examples: str = "512M or 4G") -> int:
    """Bytes. A bare number is refused: HTCondor would read it as MiB for memory and KiB for disk."""
    match = _SIZE.fullmatch(str(text).strip())
    if not match:
        raise ValueError(f"{text!r} is not a size with a unit. Write it like {examples}.")
    size: float = float(match[1]) * 1024 ** "bkmgt".index((match[2] or "b").lower())
    if not 0 < size <= _MAX_SIZE:
        raise ValueError(f"{text!r} is out of range. Give a size above 0 and up to 1024T.")
    return math.ceil(size)


def parse_request(text: object) -> int | Literal["auto"]:
    return AUTO if str(text).strip().lower() == AUTO else parse_size(text, "512M or 4G, or as auto")


def parse_duration(text: object) -> int:
    """Seconds. `1:30` is refused, since schedulers disagree on whether it is hours or minutes."""
    words = f"{text.total_seconds():f}s" if isinstance(text, timedelta) else str(text).strip()
    if clock := _CLOCK.fullmatch(words):
        spans = list(zip(clock.groups("0"), "dhms", strict=True))
    elif words and len(words) < 100 and not _SPAN.sub("", words):
        spans = _SPAN.findall(words)
    else:
        raise ValueError(f"{text!r} is not a duration with a unit. Write it like 90m, 2h or 1:30:00.")
    seconds = sum(float(count) * _SECONDS[unit[0].lower()] for count, unit in spans)
    if not 0 < seconds <= _MAX_SECONDS:
        raise ValueError(f"{text!r} is out of range. Give a duration above 0 and up to a year.")
    return math.ceil(seconds)


def format_size(size: float) -> str:
    """A short form that `parse_size` reads back, to one decimal."""
    power = min(4, int(math.log2(size) // 10)) if size >= 1 else 0
    return f"{round(size / 1024**power, 1):g}{'BKMGT'[power]}"


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


Size = Annotated[int, BeforeValidator(parse_size), PlainSerializer(lambda size: f"{size}B")]
SizeOrAuto = Annotated[
    int | Literal["auto"], BeforeValidator(parse_request), PlainSerializer(lambda s: s if s == AUTO else f"{s}B")
]
Duration = Annotated[int, BeforeValidator(parse_duration), PlainSerializer(lambda seconds: f"{seconds}s")]
