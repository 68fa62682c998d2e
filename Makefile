VERSION := $(file < .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
# TorchRec asks for FBGEMM's CUDA build, which cannot load without an NVIDIA driver. So TorchRec is
# installed without its requirements, beside the build that suits this machine.
FBGEMM ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo fbgemm-gpu || echo fbgemm-gpu-cpu)
REQUIREMENTS := import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
	print(*sum(project["optional-dependencies"].values(), project["dependencies"]), sep="\n")

.PHONY: setup lock demo test test-slow test-all test-gpu lint benchmarks docs

setup: .venv/installed

.venv/installed: pyproject.toml
	@command -v $(PYTHON) >/dev/null || { echo "mdctr needs Python $(VERSION): install it, or try make PYTHON=/path/to/it"; exit 1; }
	@echo "Installing into .venv; this takes a minute or two."
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install -qq --upgrade pip
	@$(BIN)/python -c '$(REQUIREMENTS)' > .venv/requirements.txt
	@grep -v -e ^torchrec -e ^fbgemm .venv/requirements.txt > .venv/others.txt
	@$(BIN)/pip install -qq --no-warn-conflicts -r .venv/others.txt --group dev --group torchrec
	@$(BIN)/pip install -qq --no-deps -e . \
		$$(sed -n '/^torchrec/p; s/^fbgemm-gpu/$(FBGEMM)/p' .venv/requirements.txt)
	@touch $@

# The image's versions. Those that still suit pyproject.toml stay; delete the file to renew them all.
lock: setup
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --only-binary :all: \
		--python-version $(VERSION) --python-platform x86_64-manylinux_2_36 \
		--no-annotate --custom-compile-command 'make lock' --output-file k8s/requirements.txt

demo: setup
	@$(BIN)/mdctr demo

test: setup
	$(BIN)/pytest -m 'not slow'

test-slow: setup
	$(BIN)/pytest -m slow

test-all: test test-slow

# The acceptance test on a machine with GPUs. It fails, and does not skip, where there is none.
test-gpu: setup
	$(BIN)/python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "no GPU")'
	$(BIN)/pytest tests/towers tests/test_gpu.py

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# DATA is the folder of the real data sets; see docs/performance.md.
benchmarks: setup
	sh benchmarks/peers/setup.sh
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA))

docs: setup
	$(BIN)/python -m tools.job_reference
