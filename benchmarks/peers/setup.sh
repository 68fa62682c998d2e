#!/bin/sh
# Builds benchmarks/.peers. The peers get their own environment because their pins clash with ours.
set -eu
cd "$(dirname "$0")"
cmp -s requirements.txt ../.peers/requirements.txt && exit
"${PYTHON:-python$(cat ../../.python-version)}" -m venv ../.peers
# PyTorch first and alone, so that no peer's looser requirement picks another build.
../.peers/bin/pip install --quiet "$(grep '^torch==' requirements.txt)"
../.peers/bin/pip install --quiet --requirement requirements.txt
cp requirements.txt ../.peers/
