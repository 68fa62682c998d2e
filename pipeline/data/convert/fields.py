"""Finds the column that a job names: in any letter case, and inside structs as `user.country`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.convert.arrays import is_list, list_parts, plain
from pipeline.errors import UserError, did_you_mean


@dataclass(frozen=True)
class Field:
    path: tuple[str, ...]
    type: pa.DataType
    """A field inside a list of structs has a list type."""

    @property
    def name(self) -> str:
        return ".".join(self.path)


class Fields:
    """The columns of a schema and the fields of its structs, by name."""

    def __init__(self, schema: pa.Schema) -> None:
        self.all = tuple(_walk(schema, (), repeated=False))
        self._by_folded: dict[str, list[Field]] = {}
        for field in self.all:
            self._by_folded.setdefault(field.name.casefold(), []).append(field)

    @property
    def leaves(self) -> list[Field]:
        """The fields that hold values, and not further fields."""
        parents = {field.path[:-1] for field in self.all}
        return [field for field in self.all if field.path not in parents]

    def find(self, name: str, place: object) -> Field | None:
        """The field spelt exactly so, or else the only one that differs in letter case."""
        near = self._by_folded.get(name.casefold(), [])
        found = [field for field in near if field.name == name] or near
        if len(found) > 1:
            raise ambiguous(place, name, (field.name for field in found))
        return found[0] if found else None


def _walk(fields: Iterable[pa.Field], parent: tuple[str, ...], repeated: bool) -> Iterator[Field]:
    for field in fields:
        path, kind = (*parent, field.name), field.type
        yield Field(path, pa.large_list(kind) if repeated else kind)
        if pa.types.is_struct(kind):
            yield from _walk(kind, path, repeated)
        elif is_list(kind) and pa.types.is_struct(kind.value_type) and not repeated:
            yield from _walk(kind.value_type, path, repeated=True)


def values_of(table: pa.Table, field: Field) -> pa.Array:
    """A field's values. They are null wherever a struct around them is."""
    values = one_chunk(table.column(field.path[0]))
    for name in field.path[1:]:
        if is_list(values.type):
            items, offsets = list_parts(values)
            values = pa.LargeListArray.from_arrays(offsets, pc.struct_field(items, [name]))
        else:
            values = pc.struct_field(values, [name])
    return values


def one_chunk(column: pa.ChunkedArray) -> pa.Array:
    if column.num_chunks == 1:
        return column.chunk(0)
    if column.num_chunks and pa.types.is_dictionary(column.type):
        with suppress(pa.ArrowException):  # the entries may outgrow the type of the indices
            return column.combine_chunks()
        return pa.concat_arrays([plain(chunk) for chunk in column.chunks])
    if column.type in (pa.string(), pa.binary()):
        column = column.cast(pa.large_binary())  # the chunks may pass 2 GiB together
    return column.combine_chunks()


def ambiguous(place: object, name: str, found: Iterable[str]) -> UserError:
    spellings = " and ".join(f'"{spelling}"' for spelling in found)
    return UserError(f'{place}: "{name}" could mean the columns {spellings}; rename one.')


def no_such_column(place: object, name: str, known: Iterable[str], need: str = "") -> UserError:
    known = list(known)
    listing = ", ".join(known[:12]) + ", ..." * (len(known) > 12)
    hint = did_you_mean(name, known) or f" The columns are: {listing}."
    return UserError(f'{place}: there is no column "{name}"{need}.{hint}')
