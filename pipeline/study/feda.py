"""Frustratingly easy domain adaptation (Daumé 2007): a linear SVM on copies of the features."""

import warnings

import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

COSTS = (0.001, 0.003, 0.01, 0.03, 0.1)


def augment(x: sparse.csr_array, domains: np.ndarray) -> sparse.csr_array:
    """Copies each row into a shared block, and into the block of each domain that it is in.

    domains: [attributes, rows]. A partition has one attribute, MAMD several, and a pooled model
    none. Columns that no row uses are left out, so the width never exceeds the number of entries.
    """
    entries, attributes = x.tocoo(), len(domains)
    blocks = [np.zeros(x.shape[0], np.int64)]
    blocks += [1 + place + attributes * one.astype(np.int64) for place, one in enumerate(domains)]
    keys = np.column_stack([block[entries.row] * x.shape[1] + entries.col for block in blocks])
    columns = pa.array(keys.ravel()).dictionary_encode()
    values = np.repeat(entries.data.astype(np.float64), len(blocks))
    parts = values, columns.indices.to_numpy().copy(), x.indptr * len(blocks)
    return sparse.csr_array(parts, shape=(x.shape[0], len(columns.dictionary)))


def fit(augmented: sparse.csr_array, labels: np.ndarray, cost: float) -> np.ndarray:
    """The weights of LIBLINEAR's default SVM. A bias has to be one of the features."""
    svm = LinearSVC(C=cost, dual=True, tol=0.1, fit_intercept=False, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return svm.fit(augmented, labels).coef_[0]
