PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALLED = $(VENV)/.installed
# Another torch for the tests, or `latest`, such as: make long TORCH=2.16.0 VENV=.venv-2.16
TORCH ?=
OTHER_TORCH = $(if $(filter latest,$(TORCH)),--upgrade-package=torch,torch==$(TORCH))
# Every install goes through this, because the constraints would put the pinned torch back.
INSTALL = $(BIN)/uv pip install --quiet --python $(BIN)/python $(if $(TORCH),$(OTHER_TORCH),--constraint constraints.txt)
# uv installs no bytecode, and without any, every import takes several times as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test unit lint corpus reproducers cures lines models planted long versions changes faults private stacks simulated cost bench outside card nightly schema

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(INSTALL) --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/compilecheck bisect cumprod --dim --gpu-profile h100

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Only the pinned linters have a say.
test: $(if $(TORCH),$(INSTALLED),lint)
	$(BIN)/pytest -n 2 --dist worksteal

unit: $(INSTALLED)
	$(BIN)/pytest -n 2 tests/unit

corpus: $(INSTALLED)
	$(BIN)/pytest -n 2 -m '' tests/torch/test_corpus.py

reproducers: $(INSTALLED)
	$(BIN)/pytest -n 2 -m '' tests/torch/test_reproducers.py

cures: $(INSTALLED)
	$(BIN)/pytest -n 2 -m '' tests/torch/test_cures.py

# On a GPU: make lines DEVICE=cuda
lines: $(INSTALLED)
	$(INSTALL) --editable '.[stacks]'
	$(BIN)/python benchmarks/lines.py $(DEVICE) $(OPTIONS)

planted: $(INSTALLED)
	$(INSTALL) --editable '.[models]'
	$(BIN)/python benchmarks/planted.py $(DEVICE)

# On a GPU: make models OPTIONS='--device cuda'
models: $(INSTALLED)
	$(INSTALL) --editable '.[models]'
	$(BIN)/python tests/models/run.py $(OPTIONS)
	$(BIN)/python tests/models/run.py --planted $(OPTIONS)

faults: $(INSTALLED)
	$(BIN)/pytest -m long tests/e2e/test_faults.py

private: $(INSTALLED)
	$(INSTALL) accelerate lightning transformers
	$(BIN)/pytest -m long tests/view
	$(BIN)/python benchmarks/private_runs.py

versions: $(INSTALLED)
	$(BIN)/pytest -m long tests/e2e/test_real_builds.py tests/e2e/test_real_changes.py

# Some of the bugs: make changes OPTIONS='cumprod --releases 2.12.1,2.13.0'
changes: $(INSTALLED)
	$(BIN)/python benchmarks/changes.py $(OPTIONS)

# The tests of other libraries are skipped without them. Their versions are known only for the pinned torch.
long: $(INSTALLED)
	$(if $(TORCH),,$(INSTALL) --editable '.[stacks]' transformers)
	$(BIN)/pytest -n 2 --dist worksteal -m '' --ignore-glob 'tests/e2e/test_real_*.py'

stacks: $(INSTALLED)
	$(INSTALL) --editable '.[stacks]'
	$(BIN)/pytest -m '' tests/torch/test_stacks.py tests/e2e/test_ranks.py

simulated: $(INSTALLED)
	$(INSTALL) --editable '.[models,stacks]' diffusers
	$(BIN)/pytest -n 2 -m '' tests/torch/test_gpu_profile.py tests/e2e/test_simulated_card.py

cost: $(INSTALLED)
	$(BIN)/python benchmarks/cost.py $(ONLY)

bench: $(INSTALLED)
	$(BIN)/python benchmarks/run.py $(ONLY)
	$(if $(ONLY),,$(BIN)/python benchmarks/simulator.py)

# Holds check against plain Python: make outside FOLDER=scripts OPTIONS='--jobs 8'
outside: $(INSTALLED)
	$(BIN)/python benchmarks/outside.py $(FOLDER) $(OPTIONS)

# Needs a GPU. It compares the simulated h100 with it.
card: $(INSTALLED)
	$(INSTALL) --editable '.[models,card]'
	$(BIN)/python benchmarks/card/compare.py $$(mktemp -d) $(OPTIONS)

nightly: $(INSTALLED)
	$(BIN)/compilecheck nightly $(OPTIONS)

schema: $(INSTALLED)
	$(BIN)/python -c 'import json, compilecheck; print(json.dumps(compilecheck.Report.model_json_schema(), indent=1))' \
		> docs/report.schema.json
