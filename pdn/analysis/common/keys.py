"""The numbers in a spec by their dotted keys, to pick by pattern and to scale."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from pdn.spec import Spec

Table = TypeVar("Table")


def numbers(table: Any, prefix: str = "") -> dict[str, float]:
    """Return every number in a spec. An entry of a list goes by its name, or its position."""
    found: dict[str, float] = {}
    for name, value in _entries(table):
        if isinstance(value, int | float) and not isinstance(value, bool):
            found[f"{prefix}{name}"] = value
        else:
            found |= numbers(value, f"{prefix}{name}.")
    return found


def matching(pattern: str, keys: Iterable[str]) -> list[str]:
    """Return the keys that fit a pattern, in which `*` stands for any text, dots included."""
    wanted = pattern.strip().lower().replace("-", "_").replace("[", "[[]")
    return [key for key in keys if fnmatchcase(key.lower().replace("-", "_"), wanted)]


def with_number(table: Table, key: str, number: float) -> Table:
    """Return a spec with one of its `numbers` replaced, unchecked: a count may be a fraction."""
    for name, value in _entries(table):
        if key == name or key.startswith(f"{name}."):
            own = number if key == name else with_number(value, key[len(name) + 1 :], number)
            if isinstance(table, Spec):
                return table.model_copy(update={name: own})
            entries: Any = dict(_entries(table)) | {name: own}
            return entries if isinstance(table, dict) else tuple(entries.values())  # type: ignore
    raise KeyError(key)


def _entries(table: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(table, Spec):
        yield from table
    elif isinstance(table, dict):
        yield from table.items()
    elif isinstance(table, tuple):
        names = [getattr(value, "name", "") for value in table]
        usable = len(set(names)) == len(names) and all(name and "." not in name for name in names)
        yield from zip(names if usable else map(str, range(len(table))), table, strict=True)
