"""Which columns to read, and what the canonical table calls them.

Every stage after reading sees only the canonical table, an Arrow table without nulls:

| Column      | Type                      | Holds                                                |
|-------------|---------------------------|------------------------------------------------------|
| `id:X`      | int64 or large_list<int64>| keys of ids or words; `NULL_KEY` for a null          |
| `number:X`  | float64                   | numbers; NaN for a null                              |
| `name:X`    | large_string              | a single id as people read it; "null" for a null     |
| `label`     | int8                      | 0 or 1                                               |
| `weight`    | float64                   | finite, and not negative                             |
| `time`      | int64                     | microseconds since 1970, UTC                         |

An id's key is the id itself when it is a whole number that fits int64, however it is stored, and
otherwise a 64-bit hash of its text. Booleans, also as the texts "true" and "false", are 1 and 0.
A null list is empty, and null items are left out.
"""

from dataclasses import dataclass, replace
from typing import Any

NULL_KEY = -(2**63)


@dataclass(frozen=True)
class Columns:
    """Columns as the job names them. One column can be both an id and a number."""

    ids: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    label: str | None = None
    weight: str | None = None
    time: str | None = None
    time_unit: str | None = None
    integers: tuple[str, ...] = ()
    """The ids and lists that are known to hold integers, so that "7.0" in them is 7."""

    @property
    def bags(self) -> tuple[str, ...]:
        """Columns with any number of keys in a row."""
        return self.lists + self.texts

    @property
    def all(self) -> tuple[str, ...]:
        """The columns that are read as ids or numbers."""
        return self.ids + self.bags + self.numbers

    def __or__(self, other: Columns) -> Columns:
        """What either one reads."""
        merged: dict[str, Any] = {}
        for name, mine in vars(self).items():
            theirs = getattr(other, name)
            listed = isinstance(mine, tuple)
            merged[name] = tuple(dict.fromkeys(mine + theirs)) if listed else mine or theirs
        return Columns(**merged)

    def to_json(self) -> dict[str, Any]:
        """The columns and their roles. What they hold is a fact of the logs, and is left out."""
        given = {name: value for name, value in vars(replace(self, integers=())).items() if value}
        return {name: v if isinstance(v, str) else list(v) for name, v in given.items()}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Columns:
        fields: dict[str, Any] = {
            name: value if isinstance(value, str) else tuple(value) for name, value in saved.items()
        }
        return cls(**fields)


def id_of(column: str) -> str:
    return f"id:{column}"


def number_of(column: str) -> str:
    return f"number:{column}"


def name_of(column: str) -> str:
    return f"name:{column}"
