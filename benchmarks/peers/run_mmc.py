"""metric-learn's MMC with its default settings. Prints the seconds of the fit, and the matrix."""

import argparse
import json
import time

import numpy as np
from metric_learn import MMC


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", help="an .npz of `similar` and `different`, each [pairs, d]")
    arrays = np.load(parser.parse_args().pairs)
    similar, different = arrays["similar"], arrays["different"]
    differences = np.concatenate([similar, different], dtype=np.float64)
    # MMC uses only the difference within a pair, so one end can be the origin.
    pairs = np.stack([differences, np.zeros_like(differences)], axis=1)
    labels = np.repeat([1, -1], [len(similar), len(different)])
    learner = MMC(random_state=0)
    started = time.perf_counter()
    learner.fit(pairs, labels)
    seconds = time.perf_counter() - started
    print(json.dumps({"seconds": seconds, "matrix": learner.get_mahalanobis_matrix().tolist()}))


if __name__ == "__main__":
    main()
