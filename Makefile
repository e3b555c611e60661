ENV := $(CURDIR)/.conda
PYTHON := "$(ENV)/bin/python"
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(if $(shell command -v $(tool)),$(tool))) $(MAMBA_EXE) $(CONDA_EXE))

.PHONY: demo test lint env

demo: env
	$(PYTHON) tools/demo.py

test: env
	$(PYTHON) -m pytest

lint: env
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

env: .conda/.installed

.conda/.created: environment.yml
ifeq ($(CONDA),)
	@echo "sgg_d2 needs micromamba, mamba or conda on PATH, because detectron2 comes from conda-forge." >&2
	@echo 'Get one with  "$${SHELL}" <(curl -L https://micro.mamba.pm/install.sh)  and open a new terminal.' >&2
	@echo "If you have detectron2 already, see docs/install.md." >&2
	@exit 1
endif
	rm -rf "$(ENV)"
	$(CONDA) env create --yes --prefix "$(ENV)" --file environment.yml
	touch $@

.conda/.installed: .conda/.created setup.py
	$(PYTHON) -m pip install --quiet --editable ".[demo,dev,onnx,opencv,video]"
	$(PYTHON) -m pip install --quiet --no-deps "trackers>=2.6,<3"
	touch $@
