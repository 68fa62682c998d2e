"""Damage to any stored file is named, and never changes a score."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from pipeline import Model, UserError
from pipeline.artifacts import leases
from pipeline.artifacts.registry import Registry
from pipeline.artifacts.run import RunFolder, model_root
from pipeline.commands import predict
from pipeline.commands.history import list_runs, publish, rollback
from pipeline.retraining.retention import retire_old_runs
from pipeline.storage import Location, checksums
from pipeline.storage.documents import DamagedFile
from pipeline.storage.tensorfile import TensorFile
from tests.stored import RUN, night, write_model

ROWS = json.loads((Path(RUN.url).parents[2] / "expected.json").read_text())["rows"]
SCORING = ["model.json", *(f"{name}.safetensors" for name in ("encoder", "network", "embeddings"))]
HARMS = {
    "half zeroed": lambda content: content[: len(content) // 2].ljust(len(content), b"\0"),
    "empty": lambda content: b"",
    "cut short": lambda content: content[:-9],
    "null": lambda content: b"null",
    "another document": lambda content: b'{"format": 1}',
}
each_harm = pytest.mark.parametrize("harm", HARMS.values(), ids=list(HARMS))


def spoil(file, harm=HARMS["half zeroed"]):
    path = Path(str(file))
    path.write_bytes(harm(path.read_bytes()))


@pytest.fixture
def ads(job, tmp_path):
    return job(f"output={tmp_path}")


@each_harm
@pytest.mark.parametrize("name", SCORING)
def test_a_damaged_model_does_not_load(tmp_path, name, harm):
    write_model(tmp_path)
    spoil(tmp_path / name, harm)
    with pytest.raises(UserError, match=f"{name}: the file .*mdctr rollback"):
        Model.load(tmp_path)


@pytest.mark.parametrize("has_checksums", [True, False], ids=["today's", "0.2.0"])
def test_random_damage_gives_a_message_or_the_same_scores(tmp_path, has_checksums):
    """Without checksums a changed weight cannot be seen, but nothing may crash or hang."""
    write_model(tmp_path) if has_checksums else shutil.copytree(
        (RUN / "model").url, tmp_path, dirs_exist_ok=True
    )
    expected, chance, refused = Model.load(tmp_path).predict(ROWS), random.Random(0), 0
    for _ in range(400):
        file = tmp_path / chance.choice(SCORING)
        content = bytearray(sound := file.read_bytes())
        at = chance.randrange(chance.choice([600, len(content)]))
        content[at] = chance.choice([chance.randrange(256), *b"0-19e."])
        file.write_bytes(content)
        try:
            scores = Model.load(tmp_path).predict(ROWS)
        except UserError:
            refused += 1
        else:
            assert not has_checksums or np.array_equal(scores, expected)
        file.write_bytes(sound)
    assert refused > (350 if has_checksums else 100)


def test_a_large_file_opens_on_a_few_blocks_and_checks_the_others_on_first_use(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(checksums, "BLOCK_BYTES", 1024)
    monkeypatch.setattr(checksums, "OPENING_BLOCKS", 2)
    matrix, place = np.random.default_rng(0).random((1_000, 12), np.float32), Location.of(tmp_path)
    file = TensorFile(place / "m", TensorFile(place / "m").write({"m": matrix}))
    start = file.size() - matrix.nbytes
    spoil(place / "m", lambda content: content[:20_480] + b"?" + content[20_481:])
    rows = file.map()["m"]
    first, last = (20_480 - start) // 48, (21_503 - start) // 48  # that reach into the block
    sound = np.r_[:first, last + 1 : 1_000]
    np.testing.assert_array_equal(rows.take(sound), matrix[sound])
    for read in (
        file.verify,
        file.load,
        *(lambda n=n: rows.take(np.array([n])) for n in (first, last)),
    ):
        with pytest.raises(DamagedFile, match="fails its checksums"):
            read()


@pytest.mark.parametrize("name", [*SCORING, "state.safetensors", "lineage.json", None])
def test_no_run_goes_live_whose_model_is_damaged_or_missing(ads, name):
    first, second = night(ads, 1), night(ads, 2)
    model = Registry(model_root(ads)).run_folder(first) / "model"
    spoil(model / name) if name else model.remove()
    for attempt in (lambda: rollback(ads), lambda: publish(ads, first)):
        with pytest.raises(UserError, match=f"Nothing was changed.*{name or 'model.json'}"):
            attempt()
    assert [entry["live"] for entry in list_runs(ads)["runs"]] == [first, second]


@each_harm
def test_an_old_entry_that_is_damaged_is_listed_and_blocks_nothing(ads, harm):
    first, second, _, third = (night(ads, *one) for one in [(1,), (2,), (3, "reject"), (4,)])
    spoil(model_root(ads) / "registry/00000002.json", harm)
    listed = list_runs(ads)
    assert listed["live"] == third
    assert "00000002.json: the file is damaged" in listed["runs"][1]["reasons"][0]
    assert [rollback(ads)["live"], rollback(ads)["live"]] == [second, first]


def test_rollback_never_steps_over_a_damaged_publication(ads):
    first, second, third = (night(ads, day) for day in (1, 2, 3))
    spoil(model_root(ads) / "registry/00000002.json")
    assert [rollback(ads)["live"], rollback(ads)["live"]] == [second, first]
    publish(ads, second)
    spoil(model_root(ads) / "registry/00000006.json")
    publish(ads, third)
    with pytest.raises(UserError, match=r"00000006\.json.*mdctr publish"):
        rollback(ads)


def test_a_half_zeroed_network_without_checksums_does_not_load(tmp_path):
    shutil.copytree((RUN / "model").url, tmp_path, dirs_exist_ok=True)
    spoil(tmp_path / "network.safetensors", lambda text: text[:-900].ljust(len(text), b"\0"))
    with pytest.raises(UserError, match=r"network\.safetensors: the file ends in zeros"):
        Model.load(tmp_path)


def test_runs_names_a_live_model_that_is_cut_short(ads):
    run = Registry(model_root(ads)).run_folder(night(ads, 1))
    assert list_runs(ads)["damaged"] is None
    spoil(run / "model/embeddings.safetensors", HARMS["cut short"])
    assert "embeddings.safetensors" in list_runs(ads)["damaged"]


def test_a_last_entry_that_is_damaged_leaves_no_model_live_until_one_is_named(ads):
    first, second = night(ads, 1), night(ads, 2)
    spoil(model_root(ads) / "registry/00000002.json", lambda text: text.replace(b"01-02", b"01-01"))
    for attempt in (lambda: Model.load(str(model_root(ads))), lambda: rollback(ads)):
        with pytest.raises(UserError, match=f"00000002.json.*mdctr publish.*{first} was"):
            attempt()
    assert list_runs(ads)["damaged"].endswith(f"no other entry names: {second}.")
    assert publish(ads, second)["live"] == second
    assert second in Model.load(str(model_root(ads))).location


@each_harm
def test_a_stage_whose_record_is_damaged_runs_again(tmp_path, harm, capsys):
    run = RunFolder(Location.of(tmp_path))
    assert [run.once("split", lambda n=n: n, str) for n in (1, 2)] == [1, 1]
    spoil(run / "stages/split.json", harm)
    assert run.once("split", lambda: 3, str) == 3
    assert "split.json: the file is damaged" in capsys.readouterr().err


def test_starting_over_never_deletes_a_model_whose_metrics_are_damaged(ads):
    run = Registry(model_root(ads)).run_folder(night(ads, 1))
    (run / "job.yaml").write_bytes(b"")
    spoil(run / "metrics.json")
    assert not RunFolder.open(run.parent, run.name, ads).is_finished
    assert RunFolder.open(run.parent, run.name, ads, fresh=True).id == f"{run.name}-2"
    assert len(Model.load(str(model_root(ads))).predict(ROWS)) == 12


def test_retention_waits_for_a_reader_and_not_for_one_that_was_killed(ads, monkeypatch):
    registry = Registry(model_root(ads))
    oldest, _, _ = (registry.run_folder(night(ads, day)) for day in (1, 2, 3))
    with leases.leased(oldest):
        retire_old_runs(registry, keep=1)
        assert len(Model.load(oldest.url).predict(ROWS)) == 12
        monkeypatch.setattr(leases.time, "time", lambda: 1e11)
        retire_old_runs(registry, keep=1)
        assert not Path(oldest.url).exists()


def test_predict_keeps_its_model_from_retention(ads, monkeypatch, tmp_path):
    registry, first = Registry(model_root(ads)), night(ads, 1)

    def three_nights_pass(files, *_):
        for day in (2, 3, 4):
            night(ads, day)
        retire_old_runs(registry, keep=1)
        files.verify()
        return registry.finished_runs()

    monkeypatch.setattr(predict, "_predict", three_nights_pass)
    kept = predict.predict_logs(
        str(registry.root), ["logs"], str(tmp_path / "scored"), "p", "domain"
    )
    assert (first in kept, len(kept)) == (True, 3)


def test_no_lease_is_given_on_a_run_that_is_being_deleted(ads):
    run = Registry(model_root(ads)).run_folder(night(ads, 1))
    with leases.deleting(run) as is_free, pytest.raises(UserError, match="retention is deleting"):
        assert is_free
        leases.leased(run).__enter__()
