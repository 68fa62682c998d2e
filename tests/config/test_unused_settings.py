import inspect
from dataclasses import fields

import pytest

from pipeline.config.job import Domains, Job, ModelSettings
from pipeline.config.loader import dump_job, load_job
from pipeline.towers import TOWERS


@pytest.mark.parametrize("tower", TOWERS)
def test_the_used_settings_are_those_that_the_tower_takes(tower):
    taken = (
        ModelSettings.model_fields.keys()
        & inspect.signature(TOWERS[tower].load()).parameters.keys()
    )
    common = {"tower", "embedding_dim", "replicate_rows"}
    assert ModelSettings(tower=tower).used().keys() == taken | common


def test_no_two_settings_share_a_key_under_model():
    own = [key.name for spec in TOWERS.values() for key in fields(spec.settings)]
    shared = ["tower", "embedding_dim", "layers", "replicate_rows"]
    assert sorted(ModelSettings.model_fields) == sorted(own + shared)


def test_a_tower_gets_the_layers_and_its_own_settings():
    settings = ModelSettings(layers=[8], rank="one", pruning="scaling")
    assert settings.tower_settings() == {"layers": (8,), "rank": "one", "moments": "shared"}


def test_only_a_setting_with_an_effect_changes_what_is_used():
    assert ModelSettings(tower="mlp", rank="one").used() == ModelSettings(tower="mlp").used()
    assert ModelSettings(rank="one").used() != ModelSettings().used()
    assert Domains(column="site", count=3).used() == Domains(column="site").used()
    assert Domains(metadata="site", count=3).used() != Domains(metadata="site").used()


@pytest.mark.parametrize(
    ("overrides", "noted"),
    [
        ("model.rank=one", []),
        ("model.rank=one model.tower=mlp", ["model.rank has no effect, as model.tower is mlp."]),
        ("model.pruning=scaling", ["model.pruning"]),
        ("model.tower=adasparse model.sparsity=[.1,.2]", []),
        ("model.tower=adasparse model.sparsity=[.1,.2] model.pruning=scaling", ["model.sparsity"]),
        ("domains=null domains.column=site domains.count=4", ["domains.count"]),
        ("domains=null domains.metric=mmc domains.loss=error", ["domains.metric", "domains.loss"]),
        ("domains.metric=transfer domains.loss=error domains.count=4", ["domains.loss"]),
        ("data.test=other data.test_share=0.2 data.valid_share=0.2", ["data.test_share"]),
        ("data.time=null data.time_unit=s", ["data.time_unit"]),
    ],
)
def test_a_setting_without_effect_gets_a_note(job, overrides, noted):
    for note, start in zip(job(*overrides.split()).notes(), noted, strict=True):
        assert note.startswith(start)


@pytest.mark.parametrize("tower", TOWERS)
def test_a_stored_job_lists_every_default_and_gets_no_note(tmp_path, tower):
    data, features = {"train": "logs", "label": "click"}, {"numeric": "price"}
    job = Job(name="ads", data=data, features=features, model={"tower": tower})
    (tmp_path / "job.yaml").write_text(dump_job(job))
    assert load_job(tmp_path / "job.yaml").notes() == []
