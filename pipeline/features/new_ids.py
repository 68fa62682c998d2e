"""New ids: how many a model will meet, and training for them by id dropout.

The rare ids of training are no guide to unseen ones: many are rare because they did badly. So
training hides a share of each column's ids, and the slot of unknown ids learns the mixture that it
will serve.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from pipeline.data.columns import NULL_KEY, Columns, id_of
from pipeline.data.hashing import flat_keys, mix, uniform
from pipeline.features.encoder import Encoder
from pipeline.features.vocabulary import salt_of

MOST_DROPOUT = 0.8  # the other rows keep a column's ids learning
LEAST_DROPOUT = 0.01
LEAST_RECURRING = 100  # of the later ids, for their share to be measured
FREQUENT = 10  # in a sample; an id that is no new one would have had a slot
DAY = 86_400_000_000
_CONTROL_SALT, _SHARED_SALT = 3, 4


def new_id_shares(train: pa.Table, valid: pa.Table, inputs: Columns) -> list[dict[str, float]]:
    """Of the validation rows against training's, and of training's last day against its others.

    Both are uniform samples. The second matters where rows are held out of training's own days.
    """
    is_last = _is_last_day(train)
    shares = [_new_in_later(train, valid, inputs)]
    if not is_last.all():
        shares.append(_new_in_later(train.filter(~is_last), train.filter(is_last), inputs))
    return shares


def new_to_model(train: pa.Table, earlier: Encoder) -> dict[str, float]:
    """By column: of the last day's frequent ids, the share that an earlier model does not know."""
    last, shares = train.filter(_is_last_day(train)), {}
    for feature in (one for one in earlier.features if one.table):
        known = earlier.vocabularies.by_table[str(feature.table)]
        keys, counts = np.unique(_keys([last[id_of(feature.column)]])[0], return_counts=True)
        keys, counts = keys[counts >= FREQUENT], counts[counts >= FREQUENT]
        if counts.sum() >= LEAST_RECURRING:
            shares[feature.column] = float(counts[~np.isin(keys, known.keys)].sum() / counts.sum())
    return shares


def dropout_rates(*shares: Mapping[str, float]) -> dict[str, float]:
    """By column, from the highest of its shares of new ids."""
    names = dict.fromkeys(name for some in shares for name in some)
    highest = {name: max(some.get(name, 0) for some in shares) for name in names}
    return {name: min(one, MOST_DROPOUT) for name, one in highest.items() if one >= LEAST_DROPOUT}


def drop_ids(rows: pa.Table, rates: Mapping[str, float], seeds: np.ndarray) -> pa.Table:
    """The canonical rows, with each column's ids replaced by unknown ones at its rate.

    `seeds` has an int64 for each row. Half of the rows use one draw for all their columns, since
    a new ad often comes with a new campaign.
    """
    shared = uniform(seeds, _SHARED_SALT)
    for name, rate in rates.items():
        column, salt = rows[id_of(name)], salt_of(name)
        if is_list := pa.types.is_large_list(column.type):
            keys, offsets = flat_keys(column)
            lengths = np.diff(offsets)
            places = np.arange(len(keys)) - np.repeat(offsets[:-1], lengths)
            own = np.repeat(mix(seeds).view(np.int64), lengths) + places
            draws = uniform(own, salt)
        else:
            keys, own = column.to_numpy(), seeds
            draws = np.where(shared < 0.5, 2 * shared, uniform(own, salt))
        hidden = (draws < rate) & (keys != NULL_KEY)
        keys = keys.copy()
        keys[hidden] = mix(own[hidden] ^ salt).view(np.int64)
        values = pa.LargeListArray.from_arrays(offsets, keys) if is_list else pa.array(keys)
        rows = rows.set_column(rows.schema.get_field_index(id_of(name)), id_of(name), values)
    return rows


def _is_last_day(rows: pa.Table) -> np.ndarray:
    times = rows["time"].to_numpy() if "time" in rows.column_names else np.zeros(len(rows))
    return times > times.max() - DAY


def _new_in_later(earlier: pa.Table, later: pa.Table, inputs: Columns) -> dict[str, float]:
    """By column: of the `later` rows' ids that would recur by chance, the share that are new.

    Chance is the same rows parted at random. It leaves out the ids that are merely rare, which a
    sample overstates, and which training shows the model anyway.
    """
    rows = len(earlier) + len(later)
    is_later = np.arange(rows) >= len(earlier)
    control = uniform(np.arange(rows), _CONTROL_SALT) < len(later) / rows
    shares = {}
    for name in inputs.ids + inputs.bags:
        keys, owners = _keys([earlier[id_of(name)], later[id_of(name)]])
        ids = np.unique(keys, return_inverse=True)[1]
        (recurring, among), (expected, of) = (
            _recurring(ids, marked[owners]) for marked in (is_later, control)
        )
        if among and expected >= LEAST_RECURRING:
            shares[name] = max(0.0, 1 - recurring / among / (expected / of))
    return shares


def _keys(columns: list[pa.ChunkedArray]) -> tuple[np.ndarray, np.ndarray]:
    """The ids of the columns end to end, and the row of each."""
    column = pa.chunked_array([part for one in columns for part in one.chunks], columns[0].type)
    if pa.types.is_large_list(column.type):
        keys, offsets = flat_keys(column)
        return keys, np.repeat(np.arange(len(column)), np.diff(offsets))
    keys = column.to_numpy()
    owners = np.flatnonzero(keys != NULL_KEY)
    return keys[owners], owners


def _recurring(ids: np.ndarray, is_later: np.ndarray) -> tuple[int, int]:
    """How many of the later ids are among the others, and how many later ids there are."""
    is_known = np.bincount(ids, ~is_later) > 0
    return int(is_known[ids[is_later]].sum()), int(is_later.sum())
