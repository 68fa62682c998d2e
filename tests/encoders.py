"""An encoder fitted in memory, as the profile stage fits one."""

import numpy as np

from pipeline.features.encoder import Encoder
from pipeline.features.kinds import grouped
from pipeline.features.vocabulary import Vocabularies, fit_vocabulary


def fit_encoder(features, rows, min_count=1):
    """`rows` is canonical."""
    keys, state = {}, {}
    for group in grouped(features):
        state |= group.fit(rows)
        for feature in (one for one in group.features if one.table):
            keys[feature.table] = np.append(
                keys.get(feature.table, np.zeros(0, int)), group.keys(rows, feature)
            )
    known = {
        table: fit_vocabulary(table, *np.unique(found, return_counts=True), min_count, 9_999)
        for table, found in keys.items()
    }
    return Encoder(tuple(features), Vocabularies.build(known), state)
