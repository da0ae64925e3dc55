"""YAML and TOML files as mappings, lists and text. Whoever uses a value decides what type it has."""

import re
import tomllib
from datetime import date, datetime, time
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from shim.task.placeholders import PLACEHOLDER
from shim.task.text import read_text, refusal
from shim.task.units import MIB, format_size

MAX_BYTES = 2 * MIB
MAX_DEPTH = 20

_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep. Flatten it."
_QUOTE_IT = "Put the value in single quotes."
# YAML would read a bare {{column}} as two mappings, so its braces pass through the parser as noncharacters.
_HIDE_BRACES = str.maketrans("{}", "\ufdd0\ufdd1")
_SHOW_BRACES = str.maketrans("\ufdd0\ufdd1", "{}")
# tomllib takes quadratic time over the parts of a dotted key.
_ENDLESS_KEY = re.compile(r"""(?:^|[{,])[ \t\[]*+(?:[\w"' \t-]++\.){200}""", re.M)


def read_document(path: Path) -> dict[str, Any]:
    """A YAML or TOML file, by its suffix, with every scalar as text."""
    parse = {".yaml": _parse_yaml, ".yml": _parse_yaml, ".toml": _parse_toml}.get(path.suffix.lower())
    if not parse:
        raise refusal(path, None, "is neither YAML nor TOML by its name. End the name in .yaml, .yml or .toml.")
    document = parse(path, read_text(path, MAX_BYTES)) or {}
    if not isinstance(document, dict):
        raise refusal(path, None, "does not hold keys and values. Write each line like `key: value`.")
    return document


def _parse_toml(path: Path, text: str) -> Any:
    def as_text(value: Any, key: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise refusal(path, None, _TOO_DEEP)
        if isinstance(value, dict):
            return {name: as_text(item, name, depth + 1) for name, item in value.items()}
        if isinstance(value, list):
            return [as_text(item, key, depth + 1) for item in value]
        if isinstance(value, datetime) or (isinstance(value, time) and value.microsecond):
            raise refusal(path, None, f"{key} is a timestamp, whose spelling TOML does not keep. {_QUOTE_IT}")
        return str(value).lower() if isinstance(value, int | date | time) else value

    if _ENDLESS_KEY.search(text):
        raise refusal(path, None, _TOO_DEEP)
    try:
        return as_text(tomllib.loads(text, parse_float=str), "", 0)
    except RecursionError:
        raise refusal(path, None, _TOO_DEEP) from None
    except ValueError as error:
        cause, _, place = str(error).partition(" (at ")
        line = int(found[1]) if (found := re.match(r"line (\d+)", place)) else text.count("\n") + 1
        remedy = _invisible_fault(text.replace("\t", " "), line) or "Give each key once, and put text in quotes."
        raise refusal(path, line, f"is not valid TOML ({cause}). {remedy}") from None


def _parse_yaml(path: Path, text: str) -> Any:
    try:
        return _YamlReader(path, PLACEHOLDER.sub(lambda found: found[0].translate(_HIDE_BRACES), text)).document()
    except yaml.MarkedYAMLError as error:
        if "nesting" in str(error.problem):  # some builds of the parser look ahead, and meet their own limit first
            raise refusal(path, None, _TOO_DEEP) from None
        unfinished = error.context in ("while scanning a quoted scalar", "while scanning a simple key")
        mark = error.context_mark if unfinished else error.problem_mark
        line = mark.line + 1 if mark else 1
        remedy = _invisible_fault(text, line) or "Quote a value that holds ': ' or starts with a symbol; close quotes."
        raise refusal(path, line, f"is not valid YAML ({error.problem}). {remedy}") from None
    except yaml.YAMLError:
        raise refusal(path, None, "holds a control character, which YAML forbids. Remove it.") from None


def _invisible_fault(text: str, line: int) -> str | None:
    """The remedy for what an editor does not show. A parser may notice it only on the next line."""
    nearby = text.split("\n")[max(line - 2, 0) : line]
    if any("\xa0" in each for each in nearby):
        return "Replace the no-break space on this line or the one above with a plain space."
    return "Indent with spaces, not tabs." if nearby and re.match(r" *\t", nearby[-1]) else None


class _Node(NamedTuple):
    value: Any
    size: int  # in characters, with every alias written out
    height: int


class _YamlReader:
    """Builds values from the parser's events, so that a limit stops the work as soon as it is passed."""

    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        self._events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        self._anchors: dict[str, _Node] = {}

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._node(event, 0).value):
                if found:
                    raise self._refusal(event, "starts a second document. Keep one in each file.")
                found = value
        return found

    def _node(self, event: Any, depth: int) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refusal(event, f"a value starts with *, but names no earlier anchor. {_QUOTE_IT}")
            node = self._anchors[event.anchor]
        elif event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._refusal(event, f"a value starts with !, which YAML takes for a tag. {_QUOTE_IT}")
        elif isinstance(event, yaml.ScalarEvent):
            if event.anchor and not event.value:
                raise self._refusal(event, f"a value starts with &, which YAML takes for an anchor. {_QUOTE_IT}")
            node = _Node(event.value.translate(_SHOW_BRACES), len(event.value) + 1, 0)
        else:
            node = self._collection(event, depth)
        if depth + node.height > MAX_DEPTH:
            raise self._refusal(event, _TOO_DEEP)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _collection(self, start: Any, depth: int) -> _Node:
        if depth >= MAX_DEPTH:
            raise self._refusal(start, _TOO_DEEP)
        children, size, height = [], 1, 1
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            child = self._node(event, depth + 1)
            children.append((event, child.value))
            size, height = size + child.size, max(height, child.height + 1)
            if size > MAX_BYTES:
                raise self._refusal(event, f"aliases expand to more than {format_size(MAX_BYTES)}. Use fewer.")
        is_list = isinstance(start, yaml.SequenceStartEvent)
        return _Node([value for _, value in children] if is_list else self._mapping(children), size, height)

    def _mapping(self, children: list[tuple[Any, Any]]) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for (event, key), (_, value) in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key, str):
                raise self._refusal(event, f"a list or a mapping stands where a key should. {_QUOTE_IT}")
            if key in own:
                raise self._refusal(event, f"{key!r} is given twice. Keep one.")
            if key != "<<":
                own[key] = value
                continue
            for base in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise self._refusal(event, "<< can merge only mappings. Write it like `<<: *defaults`.")
                merged |= base
        return merged | own

    def _refusal(self, event: Any, problem: str) -> Exception:
        return refusal(self._path, event.start_mark.line + 1, problem)
