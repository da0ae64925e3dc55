"""Immutable models whose validation fails with one readable line."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NoReturn, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from shim.errors import did_you_mean

V = TypeVar("V")


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class FrozenDict(dict[str, V]):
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
        where = ".".join(part for part in problem["loc"] if isinstance(part, str) and part != "[key]")
        if problem["type"] == "extra_forbidden":
            problems.append(f"unknown key {where!r}.{did_you_mean(str(problem['loc'][-1]), known_keys)}")
        else:
            what = problem["msg"].removeprefix("Value error, ").rstrip(".") + "."
            problems.append(f"{where}: {what}" if where else what)
    return " ".join(problems)
