PYTHON ?= python3
BIN := .venv/bin
DEBIAN_PACKAGES := chromium dcmtk dicom3tools orthanc orthanc-dicomweb pgbouncer postgresql redis-server

.PHONY: install demo docs test lint bench system-packages

install: .venv/.installed

demo: install
	$(BIN)/haustra demo $(ARGS)

docs: install
	$(BIN)/mkdocs build

test: system-packages lint docs
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --durations 10 $(ARGS)

# Needs HAUSTRA_TEST_DATA, and a quiet machine.
bench: system-packages install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@# An editable install compiles nothing, and the service's user may not be able to.
	$(BIN)/python -m compileall -q core dicom_adapters migrations server workers
	touch $@

# The tests start their own servers from these programs.
system-packages:
	@if [ "$$(dpkg-query -W -f='$${db:Status-Status}\n' $(DEBIAN_PACKAGES) 2>/dev/null | grep -cx installed)" != $(words $(DEBIAN_PACKAGES)) ]; then \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update -qq && \
		$$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(DEBIAN_PACKAGES); \
	fi
