# Arguments for `klamm serve` under `make run`, for `make bench`, and for pytest under `make compat`.
ARGS ?=
# The rows of `make scoreboard`, as in ROWS=ping,small. It takes ARGS too.
ROWS ?=
# The binary that `make compat` tests. Only the default is built for you.
KLAMM ?= $(DEBUG_BINARY)
# `make compat SUBJECT=kafka` puts a second Kafka in Klamm's place, to check the suite itself.
SUBJECT ?= klamm

DEBUG_BINARY := target/debug/klamm
SUITE := tests/compat
TOOLS := $(CURDIR)/target/compat
VENV := $(TOOLS)/venv
# Without -modcacherw, `cargo clean` could not remove Go's modules.
GO := GOMODCACHE="$(TOOLS)/go-modules" GOFLAGS="-modcacherw -buildvcs=false" go -C $(SUITE)/drivers/go

.PHONY: build run bench scoreboard test lint compat compat-tools compat-lint $(DEBUG_BINARY)

build:
	cargo build --release --locked

run: build
	@exec target/release/klamm serve $(ARGS)

bench: build
	@exec target/release/klamm bench $(ARGS)

scoreboard:
	cargo build --release --locked -p klamm -p klamm-scoreboard
	@exec target/release/klamm-scoreboard $(if $(ROWS),--rows=$(ROWS)) $(ARGS)

test:
	cargo test --workspace --locked

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings

compat: compat-lint $(if $(filter klamm,$(SUBJECT)),$(filter $(DEBUG_BINARY),$(KLAMM)))
	"$(VENV)/bin/pytest" $(SUITE) --subject=$(SUBJECT) --klamm="$(KLAMM)" $(ARGS)

compat-lint: compat-tools
	"$(VENV)/bin/ruff" format --no-cache --check $(SUITE)
	"$(VENV)/bin/ruff" check --no-cache $(SUITE)
	cd $(SUITE) && "$(VENV)/bin/mypy" --cache-dir="$(TOOLS)/mypy" .
	@! gofmt -l $(SUITE)/drivers/go | sed 's/^/error: run gofmt -w /' | grep .
	$(GO) vet .

# Each step takes about a second when it has nothing to do.
compat-tools:
	@scripts/require java javac mvn go python3
	test -x "$(VENV)/bin/pip" || python3 -m venv "$(VENV)"
	"$(VENV)/bin/pip" install --quiet --disable-pip-version-check -r $(SUITE)/requirements.txt
	scripts/kafka install
	javac -Xlint:all,-path -Werror -proc:none -cp "$$(scripts/kafka classpath)" -d "$(TOOLS)/java" \
		$(SUITE)/drivers/java/Driver.java
	$(GO) build -o "$(TOOLS)/franz-go-driver" .

$(DEBUG_BINARY):
	cargo build --locked
