"""Immutable models whose validation fails with one readable line."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Any, NoReturn, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from shim.errors import did_you_mean

V = TypeVar("V")


class Frozen(BaseModel):
    # With any bound on strings, pydantic refuses the stray bytes that an argument or a path can hold, and JSON cannot.
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, str_min_length=0)

    def model_post_init(self, _: Any, /) -> None:
        """A table makes 100,000 instances, none ever changes, and most have the same fields set."""
        object.__setattr__(self, "__pydantic_fields_set__", _shared_set(frozenset(self.__pydantic_fields_set__)))


@lru_cache(maxsize=1024)
def _shared_set(members: frozenset[str]) -> set[str]:
    return set(members)


class FrozenDict(dict[str, V]):
    __slots__ = ()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a task cannot be changed; use task.replace(...)")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[type, tuple[dict[str, V]]]:
        return FrozenDict, (dict(self),)


FrozenMapping = Annotated[Mapping[str, V], AfterValidator(FrozenDict)]


def explain(error: ValidationError, known_keys: Iterable[str] = ()) -> str:
    """Every problem that pydantic found, on one line and without the values, which may be secret."""
    problems = []
    for problem in error.errors():
        if problem["type"] == "too_short" and problem["input"]:
            continue  # it only lacks the items that failed, which have their own entries
        parts = (part.partition("=")[0] for part in problem["loc"] if isinstance(part, str) and part != "[key]")
        where = ".".join(parts)
        if problem["type"] == "extra_forbidden":
            problems.append(f"unknown key {where!r}.{did_you_mean(str(problem['loc'][-1]), known_keys)}")
        elif problem["type"] == "string_unicode":
            problems.append(f"{where}: holds bytes that are not UTF-8. Convert or rename it, and use a UTF-8 locale.")
        else:
            what = problem["msg"].removeprefix("Value error, ").rstrip(".") + "."
            problems.append(f"{where}: {what}" if where else what)
    return " ".join(problems)
