# Each target sets up .venv if it must, then runs the nox session of the same name.
SESSIONS := demo test lint typecheck docs bench kernels build slow installs fuzz torches lowest narrow aarch64 opinfo models pretrained browser hardware
PACKAGES := $(sort $(dir $(wildcard packages/*/pyproject.toml)))
PYTHON ?= $(shell python3.11 -c '' 2>/dev/null && echo python3.11 || echo python3)
PIP := .venv/bin/python -m pip --disable-pip-version-check
# .venv is current while this prints what it printed at the last set-up.
INPUTS := { pwd -P; cat requirements-dev.txt $(addsuffix pyproject.toml,$(PACKAGES)); }

.PHONY: setup $(SESSIONS)

$(SESSIONS): setup
	@.venv/bin/python -m nox -s $@ -- $(ARGS)

setup:
	@$(INPUTS) | cmp -s - .venv/.inputs || { \
	  echo "Setting up .venv" && \
	  { $(PIP) --version >/dev/null 2>&1 || $(PYTHON) -m venv .venv; } && \
	  $(PIP) install -q -r requirements-dev.txt && \
	  $(PIP) install -q --no-build-isolation $(addprefix -e ,$(PACKAGES)) && \
	  $(INPUTS) > .venv/.inputs; }
