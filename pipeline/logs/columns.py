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
otherwise a 64-bit hash of its text. A null list is empty, and null items are left out.
"""

from dataclasses import dataclass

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

    @property
    def bags(self) -> tuple[str, ...]:
        """Columns with any number of keys in a row."""
        return self.lists + self.texts


def id_of(column: str) -> str:
    return f"id:{column}"


def number_of(column: str) -> str:
    return f"number:{column}"


def name_of(column: str) -> str:
    return f"name:{column}"
