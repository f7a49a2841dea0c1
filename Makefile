# Each target installs its dependencies in .venv, using the Python version in .python-version if that is installed.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
PYTHON_VERSION_ERROR := onnxruntime has no build for this Python yet. Install Python 3.14, or name it with PYTHON=.
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Recipes read these from the environment, so that neither make nor the shell expands characters in file names.
USER_VARIABLES := TRAIN VIDEO HOST SITE FLEET SSH_KEY SUDO_PASSWORD_FILE FORCE CAMERA MINUTES ACTIVE OUT CONFIRM_VIEW
$(foreach name,$(USER_VARIABLES),$(eval override $(name) := $$(value $(name))))
export $(USER_VARIABLES)
accuracy bench: export OMP_NUM_THREADS = 1
accuracy bench: export OPENBLAS_NUM_THREADS = 1

DEVICE_TESTS := $(addprefix tests/,commands config daemon history model mqtt stored video vision web system/test_daemon.py)

.PHONY: deploy status logs rollback undeploy record fetch refit confirm-view test-pythons test-arm
.PHONY: demo test test-system test-home-assistant tools lint accuracy bench constraints weights

demo: .venv/has-demo .venv/compiled
	@$(BIN)/python -m stillwatch_trainer.demo --train "$$TRAIN" --video "$$VIDEO"

deploy status logs rollback undeploy record fetch confirm-view: .venv/has-deploy
	@$(BIN)/python -m deploy $@

refit: .venv/has-deploy .venv/has-trainer
	@$(BIN)/python -m deploy $@

test: .venv/has-dev
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test-system: .venv/has-dev tools
	$(BIN)/pytest tests/system

test-home-assistant: .venv/has-dev tools .venv-ha/ready
	$(BIN)/pytest tests/home_assistant

# The RTSP server. The tests also require the Debian packages listed in docs/development.md.
tools: .tools/bin/mediamtx
.tools/bin/mediamtx:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools --channel conda-forge mediamtx=1.17

.venv-ha/ready: | .venv/has-dev
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv-ha --channel conda-forge python=3.14
	$(BIN)/uv pip install --quiet --python .venv-ha/bin/python homeassistant==2026.12.4 paho-mqtt==2.1.0 aiohasupervisor==0.11.0 pillow
	@touch $@

test-pythons: .venv/has-dev
	for version in 3.10 3.13; do \
		micromamba create --quiet --yes --prefix $(CURDIR)/.venv-$$version --channel conda-forge python=$$version && \
		$(BIN)/uv pip install --quiet --python .venv-$$version/bin/python --constraint constraints.txt --editable ".[dev]" && \
		.venv-$$version/bin/pytest $(DEVICE_TESTS) || exit; \
	done

test-arm: .venv/has-dev
	$(BIN)/pytest tests/arm

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

accuracy: .venv/has-dev .venv-peers/ready
	$(BIN)/python -m tests.benchmarks.accuracy $(ONLY)

bench: .venv/has-dev .venv-peers/ready
	$(BIN)/python -m tests.benchmarks.speed $(ONLY)

weights: .venv/has-trainer
	$(BIN)/python -m stillwatch_trainer.people.builtin

constraints: .venv/has-dev
	$(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.10 --extra dev \
		--no-header --no-annotate --output-file constraints.txt
	$(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.10 --extra systemd \
		--constraint constraints.txt --no-header --no-annotate --output-file deploy/requirements.txt

.venv-peers/ready: tests/benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

# Compile the Numba kernels after installation, as a deploy does.
.venv/compiled: .venv/has-demo
	@$(BIN)/stillwatch check --offline --site tests/stored/compiling.yaml > /dev/null
	@touch $@

.venv/has-%: pyproject.toml constraints.txt
	@test -x $(BIN)/pip || $(PYTHON) -c 'import sys; sys.version_info < (3, 15) or sys.exit("$(PYTHON_VERSION_ERROR)")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) --constraint constraints.txt --editable ".[$*]"
	@touch $@
