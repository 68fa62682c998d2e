import inspect

import pytest

from pipeline.job import Domains, Network
from pipeline.towers import TOWERS


@pytest.mark.parametrize("tower", TOWERS)
def test_the_used_settings_are_those_that_the_tower_takes(tower):
    taken = Network.model_fields.keys() & inspect.signature(TOWERS[tower]).parameters.keys()
    common = {"tower", "embedding_dim", "replicate_rows"}
    assert Network(tower=tower).used().keys() == taken | common


def test_only_a_setting_with_an_effect_changes_what_is_used():
    assert Network(tower="mlp", rank="one").used() == Network(tower="mlp").used()
    assert Network(rank="one").used() != Network().used()
    assert Domains(column="site", count=3).used() == Domains(column="site").used()
    assert Domains(metadata="site", count=3).used() != Domains(metadata="site").used()
