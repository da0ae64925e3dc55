"""Cells in shell scripts. A placeholder becomes a quoted variable, so the shell never parses the cell itself."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from shim.readers.placeholders import Template

_SHELLS = frozenset({"sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"})
_HOLE = "\0"  # stands for a placeholder, since no command can hold it


def script_positions(command: Sequence[object]) -> set[int]:
    """Which words are the script of a shell's -c, as in `sh -c`, `bash -euo pipefail -c` or `env sh -lc`."""
    words = [str(word) for word in command]
    positions = set()
    for start in (index for index, word in enumerate(words) if word.rpartition("/")[2] in _SHELLS):
        position, has_script = start + 1, False
        while position < len(words) and re.fullmatch(r"[-+][A-Za-z-]+", option := words[position]):
            letters = "" if option.startswith("--") else option
            has_script |= "c" in letters
            position += 1 + letters.lower().count("o") + (option in ("--rcfile", "--init-file"))
        if has_script:
            positions.add(position)
    return positions


class _In(Enum):
    COMMAND = auto()
    CASE = auto()  # where ) ends a pattern, not the enclosing $(
    BACKTICKS = auto()
    SINGLE_QUOTES = auto()
    DOLLAR_QUOTES = auto()
    DOUBLE_QUOTES = auto()
    BRACES = auto()
    QUOTED_BRACES = auto()  # ${ } in double quotes, where ' is an ordinary character
    ARITHMETIC = auto()
    HERE_DOCUMENT = auto()


_EXPANSIONS = {"$((": _In.ARITHMETIC, "$(": _In.COMMAND, "`": _In.BACKTICKS, "${": _In.QUOTED_BRACES}
_WORDS = _EXPANSIONS | {"${": _In.BRACES, "'": _In.SINGLE_QUOTES, "$'": _In.DOLLAR_QUOTES, '"': _In.DOUBLE_QUOTES}
_COMMANDS = _WORDS | {"(": _In.COMMAND, "((": _In.ARITHMETIC, "case": _In.CASE}
# For each context: the token that ends it, the tokens that open another, and how a variable is one word in it.
_GRAMMAR: dict[_In, tuple[str | None, dict[str, _In], str]] = {
    _In.COMMAND: (")", _COMMANDS, '"%s"'),
    _In.CASE: ("esac", _WORDS | {"case": _In.CASE}, '"%s"'),
    _In.BACKTICKS: ("`", _COMMANDS, '"%s"'),
    _In.SINGLE_QUOTES: ("'", {}, "'\"%s\"'"),
    _In.DOLLAR_QUOTES: ("'", {}, "'\"%s\"$'"),
    _In.DOUBLE_QUOTES: ('"', _EXPANSIONS, "%s"),
    _In.BRACES: ("}", _WORDS, '"%s"'),
    _In.QUOTED_BRACES: ("}", _EXPANSIONS | {'"': _In.DOUBLE_QUOTES}, '"%s"'),
    _In.ARITHMETIC: (")", _EXPANSIONS | {"(": _In.ARITHMETIC}, "%s"),
    _In.HERE_DOCUMENT: (None, _EXPANSIONS, "%s"),
}
_TOKEN = re.compile(r"\$\(\(|\$[({'$]|\(\(|(?<![^\s;&|(])(?:case(?=\s+\S+\s+in\s)|esac\b)|.", re.S)
_COMMENT = re.compile(r"(?<![^\s;&|(])#.*")
_HERE = re.compile(r"""(?<!<)<<(?!<)(-?)[ \t]*((?:'[^'\0]*'|"[^"\0]*"|[^\s;&|<>()'"\0])+)""")


class Script:
    """A script with each placeholder replaced by a variable. `numbers` are the columns used in arithmetic."""

    def __init__(self, template: Template, variables: Mapping[str, str]) -> None:
        if any(_HOLE in piece for piece in template.pieces):
            raise ValueError("a program cannot be given a NUL. Remove it.")
        self.numbers: set[str] = set()
        self._columns = iter(template.columns)
        self._variables = variables
        self.text = self._rewrite(_HOLE.join(template.pieces), _In.COMMAND)

    def _rewrite(self, text: str, outermost: _In) -> str:
        stack, done, position = [outermost], [], 0
        awaited: list[re.Match[str]] = []  # here-documents, whose bodies start on the next line
        while position < len(text):
            context = stack[-1]
            closer, openers, _ = _GRAMMAR[context]
            in_command = context in (_In.COMMAND, _In.CASE, _In.BACKTICKS)
            token = found[0] if (found := _TOKEN.match(text, position)) else ""
            if in_command and (comment := _COMMENT.match(text, position)):
                token = comment[0]
            elif in_command and (here := _HERE.match(text, position)):
                token = here[0]
                awaited.append(here)
            elif context is not _In.SINGLE_QUOTES and token in ("\\", "$") and text.startswith(_HOLE, position + 1):
                raise ValueError(f"{token} before a placeholder is ambiguous. Remove it, or write '{token}' in quotes.")
            elif token == "\\" and context is not _In.SINGLE_QUOTES:
                token = text[position : position + 2]
            elif token == closer and len(stack) > 1:
                stack.pop()
            elif token in openers:
                stack += [openers[token]] * (2 if token.endswith("((") else 1)
            elif token not in ("$$", "case", "esac"):
                token = token[0]
                stack += [openers[token]] if token in openers else []
            first, *others = token.split(_HOLE)
            done += [first, *(self._reference(context) + other for other in others)]
            position += len(token)
            while in_command and token == "\n" and awaited:
                body, position = self._here_document(awaited.pop(0), text, position)
                done.append(body)
        return "".join(done)

    def _here_document(self, here: re.Match[str], text: str, start: int) -> tuple[str, int]:
        """The rewritten body with its last line, and where the script goes on."""
        word = re.sub(r"""['"\\]""", "", here[2])
        last = re.compile(("^\t*" if here[1] else "^") + re.escape(word) + "$\n?", re.M).search(text, start)
        end = last.end() if last else len(text)
        if word == here[2]:
            return self._rewrite(text[start:end], _In.HERE_DOCUMENT), end
        if _HOLE in text[start:end]:
            raise ValueError(f"nothing is replaced in a here-document opened by <<{here[2]}. Write <<{word} instead.")
        return text[start:end], end

    def _reference(self, context: _In) -> str:
        column = next(self._columns)
        if context is _In.ARITHMETIC:
            self.numbers.add(column)
        return _GRAMMAR[context][2] % f"${{{self._variables[column]}}}"
