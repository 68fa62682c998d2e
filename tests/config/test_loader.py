import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from pipeline import UserError, load_job
from pipeline.commands.demo import demo_job
from pipeline.config.loader import dump_job
from tools import job_reference

ROOT = Path(__file__).parents[2]
CLEAN = """name: ads
data:
  train: [logs]
  label: click
features:
  categorical: [user]
train:
  learning_rate: 0.001
"""


@pytest.fixture
def load(tmp_path):
    def load(content, *overrides):
        file = tmp_path / "job.yaml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_job(file, overrides)

    return load


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("[user]", "user").replace("[logs]", "logs"),
        CLEAN + "domains:\nmodel: null\n",
        "---\n" + CLEAN.rstrip(),
    ],
)
def test_a_job_as_people_type_it_is_the_clean_job(load, typed):
    assert load(typed) == load(CLEAN)


def test_names_that_yaml_would_read_as_other_things_stay_names(load):
    job = load(CLEAN.replace("[user]", "[on, no, 2024, 007, 1e3, 2024-01-01, 'null']"))
    assert job.features.categorical == ("on", "no", "2024", "007", "1e3", "2024-01-01", "null")
    assert load(dump_job(job)) == job


def test_overrides_set_nested_keys_lists_and_nulls(load):
    job = load(CLEAN, "train.workers=[1, 4]", "domains.metadata=site", "train.learning_rate=null")
    assert (job.train.workers, job.domains.metadata) == ((1, 4), ("site",))
    assert job.train.learning_rate == type(job.train)().learning_rate


@pytest.mark.parametrize(
    ("content", "overrides", "message"),
    [
        (CLEAN + "name: again\n", [], r'line 9: the key "name" is repeated'),
        (CLEAN.replace("label", "lable"), [], r'data.lable: unknown key. Did you mean "label"'),
        (CLEAN, ["train.wrokers=2"], r'train.wrokers: unknown key. Did you mean "workers"'),
        (CLEAN, ["train.wrokers=null"], r"train.wrokers: unknown key"),
        (CLEAN, ["train.workers=0"], r"train.workers: should be 'auto', or should be greater"),
        (CLEAN, ["workers"], "KEY=VALUE"),
        (CLEAN, ["features.numeric=Click"], '"click" is also listed under features'),
        (CLEAN, ["data.group=click"], "also listed under data.group"),
        (CLEAN, ["domains.metadata=click"], "also listed under domains.metadata"),
        (CLEAN, ["features.numeric=user"], '"user" is listed 2 times'),
        (CLEAN, ["domains.metadata=a", "domains.column=b"], "metadata or column, not both"),
        (CLEAN, [f"features.numeric={list(range(2000))}"], "over the limit of 2,000"),
        (CLEAN, [f"domains.metadata={list(range(65))}"], "at most 64"),
        (CLEAN, ["name=../up"], "name: use only letters"),
        (CLEAN.replace("name: ", "name:\xa0"), [], "no-break spaces"),
        (CLEAN.replace("  label", "\tlabel"), [], "Indent with spaces"),
        ("# prévu\n".encode("cp1252") + CLEAN.encode(), [], "save it as UTF-8"),
        (f"```yaml\n{CLEAN}```", [], "Remove the backticks"),
        ("", [], "holds keys such as name"),
    ],
)
def test_a_mistake_is_named(load, content, overrides, message):
    with pytest.raises(UserError, match=message):
        load(content, *overrides)


@pytest.mark.parametrize("secret", ["hunter2", "hunter2/x+y"])
def test_a_password_in_a_location_is_refused_and_not_repeated(load, secret):
    with pytest.raises(UserError, match="holds a password") as caught:
        load(CLEAN, f"output=s3://key:{secret}@bucket/models")
    with pytest.raises(UserError, match="holds a password") as in_argument:
        load_job(f"s3://key:{secret}@bucket/job.yaml")
    assert "hunter2" not in f"{caught.value}{in_argument.value}"


@pytest.mark.parametrize(
    "file", [*ROOT.glob("jobs/*.yaml"), ROOT / "k8s/settings/job.yaml"], ids=str
)
def test_the_shipped_jobs_load_and_meet_the_schema(file):
    assert load_job(file).name
    jsonschema.validate(yaml.safe_load(file.read_text()), job_reference.schema())


def test_the_schema_refuses_an_unknown_key():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(CLEAN + "modle: {}"), job_reference.schema())


def test_the_demo_job_file_is_what_the_demo_runs():
    shipped = load_job(ROOT / "jobs/demo.yaml", ["data.train=logs"])
    assert json.loads(shipped.model_dump_json()) == json.loads(demo_job().model_dump_json())


def test_the_generated_reference_is_current():
    for name, content in job_reference.files().items():
        assert (ROOT / name).read_text() == content, "run `make docs`"
