"""The count stage: a second pass gives the counts of ids and of pairs of columns."""

from dataclasses import asdict, replace
from typing import Any

from pipeline.artifacts.run import RunFolder
from pipeline.config.job import Job
from pipeline.features.counts.fit import CountFitter, Counts
from pipeline.features.counts.folds import Folds
from pipeline.features.counts.table import TrainingCounts
from pipeline.features.encoder import Encoder
from pipeline.features.profile import COUNTS
from pipeline.features.spec import FeatureSpec
from pipeline.progress import counted
from pipeline.stages.profile import Profiled
from pipeline.storage.documents import DamagedFile
from pipeline.storage.tensorfile import TensorFile

_TRAINING = "training"


def count_logs(
    run: RunFolder, job: Job, logs: Profiled, earlier: Encoder | None = None, retention: float = 1
) -> Profiled:
    """The logs, with counts in their encoder. Those of an `earlier` one fade by `retention`."""
    if not job.features.counts:
        return logs
    parts = [part for part, _ in logs.slices("train")]
    fitter = CountFitter(logs.profile, logs.roles.reader, parts, job.features)
    file, made = run / "profile" / COUNTS, list[Counts | None]()

    def compute() -> dict[str, Any]:
        counts, gains = (fitter.renew(earlier, retention), {}) if earlier else fitter.fit()
        made.append(counts)
        kept = counts.features if counts else ()
        result: dict[str, Any] = {
            "features": [
                {"columns": [*filter(None, (one.column, one.crossed))], "kept": one in kept}
                | {"logloss_gain": gains.get(one)}
                for one in gains or kept
            ],
            "kept": [*map(asdict, kept)],
        }
        if counts:
            result["cuts"] = counts.training.folds.cuts
            tensors = {**counts.state, _TRAINING: counts.training.inputs}
            result["checksums"] = TensorFile(file).write(tensors)
        return result

    def load() -> Counts:
        state = TensorFile(file, saved["checksums"]).load()
        folds = Folds(logs.profile.encoder.inputs, tuple(saved["cuts"]))
        training = TrainingCounts(folds, state.pop(_TRAINING))
        return Counts(tuple(FeatureSpec(**one) for one in saved["kept"]), state, training)

    saved = run.once("count", compute, _outcome)
    try:
        counts = made[0] if made else load() if saved["kept"] else None
    except DamagedFile:  # or removed, by an overlapping run that has finished
        compute()
        counts = made[0]
    profile = replace(logs.profile, facts=logs.profile.facts | {"counts": saved["features"]})
    if counts is None:
        return replace(logs, profile=profile)
    profile = replace(profile, encoder=counts.added_to(profile.encoder))
    return replace(logs, profile=profile, counts=counts.training)


def _outcome(saved: dict[str, Any]) -> str:
    pairs = sum(one["crossed"] is not None for one in saved["kept"])
    found = f"{counted(len(saved['kept']) - pairs, 'column')} and {counted(pairs, 'pair')}"
    return found if saved["kept"] else "none that would help"
