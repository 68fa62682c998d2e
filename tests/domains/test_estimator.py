import doctest
from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_mutual_info_score

from pipeline.data.splits import class_rates
from pipeline.data.synthetic import DESIGNS, METADATA, generate
from pipeline.domains import estimator
from pipeline.domains.estimator import DomainPartitioner
from pipeline.errors import UserError

LOG = generate(replace(DESIGNS["thresholds"], click_rate=0.2), 30_000)
X, Y = LOG.drop_columns(["click", "shown_at", "true_domain"]), LOG["click"].to_numpy()


def test_it_finds_and_explains_planted_domains():
    model = DomainPartitioner(METADATA, sample_rows=20_000)
    domains = model.fit_predict(X, Y)
    assert adjusted_mutual_info_score(LOG["true_domain"].to_numpy(), domains) > 0.9
    assert model.n_domains_ == len(model.rules_) == 3
    assert all("price" in rule for rule in model.rules_)
    assert model.importance_["price"] == 1
    assert np.array_equal(model.predict(X.select(["price"])), domains)


def test_a_data_frame_gives_what_an_arrow_table_gives():
    frame = pytest.importorskip("pandas").DataFrame(X.to_pydict())
    model = DomainPartitioner(METADATA, ["ad_category", "tags"], metric="transfer", count=2)
    from_frame = clone(model).fit_predict(frame, frame.assign(y=Y == 1)["y"])
    assert np.array_equal(from_frame, model.fit_predict(X, Y))


def test_one_domain_still_gives_every_row_an_answer():
    assert DomainPartitioner(METADATA, count=1).fit_predict(X, Y).tolist() == [0] * len(Y)


def test_it_must_be_fitted_first():
    with pytest.raises(NotFittedError):
        DomainPartitioner(METADATA).predict(X)


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (DomainPartitioner(["sight"]), Y, 'no column "sight"'),
        (DomainPartitioner(["tags"]), Y, "cannot define domains"),
        (DomainPartitioner(METADATA, count=0), Y, "count"),
        (DomainPartitioner(METADATA), Y[:10], "must match"),
        (DomainPartitioner(METADATA), Y * 2, "0 or 1"),
    ],
)
def test_mistakes_are_explained(model, labels, message):
    with pytest.raises(UserError, match=message):
        model.fit(X, labels)


def test_clicks_fill_up_to_half_of_the_sample():
    assert class_rates(np.array([900, 100]), 400).tolist() == [300 / 900, 1]
    assert class_rates(np.array([600, 400]), 400).tolist() == [200 / 600, 0.5]


def test_the_docstrings_example_runs():
    assert doctest.testmod(estimator) == (0, 4)
