PYTHON ?= python3
BIN := .venv/bin
DEBIAN_PACKAGES := chromium dcmtk dicom3tools orthanc orthanc-dicomweb pgbouncer postgresql redis-server
# Debian's npm conflicts with a Node.js from elsewhere, which brings its own.
DEBIAN_PACKAGES += $(if $(shell command -v npm),,npm)
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --durations 10

.PHONY: install demo docs test test-quick lint bench system-packages

install: .venv/.installed

demo: install
	$(BIN)/haustra demo $(ARGS)

docs: install
	$(BIN)/mkdocs build

test: system-packages lint docs
	$(PYTEST) $(ARGS)

test-quick: system-packages lint
	$(PYTEST) -m 'not slow' $(ARGS)

# Needs HAUSTRA_TEST_DATA, and a quiet machine.
bench: system-packages install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks $(ARGS)

lint: install node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	node_modules/.bin/eslint --max-warnings 0

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@# An editable install compiles nothing, and the service's user may not be able to.
	$(BIN)/python -m compileall -q core dicom_adapters migrations server workers
	touch $@

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund

# The tests start their own servers from these programs, and npm installs ESLint.
system-packages:
	@if [ "$$(dpkg-query -W -f='$${db:Status-Status}\n' $(DEBIAN_PACKAGES) 2>/dev/null | grep -cx installed)" != $(words $(DEBIAN_PACKAGES)) ]; then \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update -qq && \
		$$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(DEBIAN_PACKAGES); \
	fi
