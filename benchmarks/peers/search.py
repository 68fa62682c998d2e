"""Tries a few settings of a peer on one job, and prints the best on validation rows.

Every trial is kept in a folder and is not run again, so the networks' can be made on a GPU.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

GRIDS: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "catboost": [
        ("gbdt", {}),
        ("gbdt", {"depth": 4, "max_ctr_complexity": 1, "learning_rate": 0.05}),
        ("gbdt", {"depth": 8, "max_ctr_complexity": 1, "learning_rate": 0.15}),
    ],
    "logistic": [("logistic", {"C": c}) for c in (0.003, 0.01, 0.03, 0.1, 0.3)],
    "lightgbm": [("gbdt", {}), ("regularised", {}), ("regularised", {"num_leaves": 8})],
    "fuxictr": [("DCNv2", {"prior": 1e3}), ("DCNv2", {"prior": 1e4}), ("DNN", {"prior": 1e3})],
    "rechub": [("DCN", {"prior": 1e2}), ("DCN", {"prior": 1e3}), ("DeepFM", {"prior": 1e2})],
}


def trial(peer: str, index: int, options: argparse.Namespace) -> dict[str, Any]:
    model, settings = GRIDS[peer][index]
    file = options.folder / f"{Path(options.job).stem}-{peer}-{index}.json"
    scores = file.with_suffix(".npy")
    if not file.exists():
        command = [sys.executable, Path(__file__).parent / f"run_{peer}.py", options.job]
        command += ["--model", model, "--settings", json.dumps(settings)]
        command += ["--device", options.device, "--scores", scores]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        file.write_text(printed.splitlines()[-1])
    return json.loads(file.read_text()) | {"settings": settings, "scores": str(scores)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=GRIDS)
    parser.add_argument("job")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    trials = (trial(options.peer, index, options) for index in range(len(GRIDS[options.peer])))
    print(json.dumps(max(trials, key=lambda one: one["valid_auc"])))


if __name__ == "__main__":
    main()
