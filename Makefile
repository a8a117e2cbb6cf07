CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/evenkeel
NEED := e2e/scripts/need
SCRIPTS := .ci/run e2e/with-cluster e2e/node/root/usr/local/bin/entrypoint $(wildcard scripts/* e2e/scripts/*)
ENGINE ?= $(shell docker info >/dev/null 2>&1 && echo docker || echo podman)
IMAGE ?= localhost/evenkeel:$(shell sed -n 's/^appVersion: //p' charts/evenkeel/Chart.yaml)
FUZZ_SECONDS ?= 180
TEST_TOOLS := curl etcd h2load helm helm3 kube-apiserver nginx oauth2-proxy openssl otlp-receiver postgresql prometheus
LINT_TOOLS := actionlint cargo-deny go helm shellcheck
export PATH := $(CACHE)/bin:$(PATH):/usr/sbin

.PHONY: help demo down check test conformance certificate-test bench fuzz local-tests cluster-tests lint advisories crds
.PHONY: binaries released record-release image dist cluster
.NOTPARALLEL:

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

demo: cluster ## A kind cluster with the chart, two tenants and a first request; it stays up
	$(NEED) curl
	e2e/with-cluster e2e/scripts/demo

down: ## Remove the cluster
	e2e/scripts/cluster down

check: lint local-tests ## The linters, and every test that needs no cluster

# The quick checks come first. Preparing the cluster mostly waits, so it has a build beside it. Starting it must not:
# kind gives the nodes little time to boot.
test: check ## Every test, on kind too; removes the cluster if they pass
	e2e/scripts/released check
	{ e2e/scripts/cluster prepare && e2e/scripts/conformance prepare; } & other=$$!; \
	  $(MAKE) binaries; status=$$?; wait $$other && exit $$status
	$(MAKE) demo cluster-tests
	e2e/scripts/conformance run
	$(MAKE) down

conformance: cluster ## Gateway API's official suite, on kind; its output and its report go in dist
	e2e/scripts/conformance prepare
	e2e/scripts/conformance run

certificate-test: cluster ## Certificates from cert-manager and Let's Encrypt's Pebble, on kind
	e2e/scripts/cert-manager build
	e2e/scripts/conformance crds
	cargo test --locked --workspace --test cluster --no-run
	e2e/with-cluster cargo test --locked --workspace --test cluster -- --ignored cert_manager

bench: binaries down ## The benchmarks, beside HAProxy, nginx and others; removes the cluster first
	$(NEED) haproxy nginx traefik etcd kube-apiserver ip
	scripts/build-static dist/bin bench
	cargo bench --locked --package evenkeel-microbench
	scripts/bench --charts dist/charts $(BENCH_OPTIONS)

fuzz: ## Fuzz each parser for FUZZ_SECONDS
	$(NEED) cargo-fuzz
	for target in $$(cargo fuzz list); do \
	  cargo fuzz run --sanitizer none $$target -- -max_total_time=$(FUZZ_SECONDS) -max_len=5000 || exit; \
	done

local-tests:
	$(NEED) $(TEST_TOOLS)
	e2e/scripts/conformance crds
	cargo test --locked --workspace

# The cluster's network may have no uplink, so whatever fetches is outside it. The last release is built in the time
# that the earlier tests leave idle, and the upgrade test waits for it.
cluster-tests:
	$(NEED) otlp-receiver
	e2e/scripts/conformance crds
	cargo test --locked --workspace --test cluster --no-run
	nice -n 19 e2e/scripts/released build & other=$$!; \
	  e2e/with-cluster cargo test --locked --workspace --test cluster -- --test-threads 1 $(TESTS); \
	  status=$$?; wait $$other && exit $$status

lint:
	$(NEED) $(LINT_TOOLS)
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	shellcheck --external-sources $(SCRIPTS)
	helm lint --strict --quiet charts/evenkeel
	actionlint .github/workflows/*.yaml
	cargo-deny --locked check licenses sources
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --workspace --test cluster -- -D warnings
	cargo clippy --manifest-path fuzz/Cargo.toml --locked --no-default-features -- -D warnings
	! gofmt -l e2e | grep .
	for module in cert-manager conformance otlp-receiver sign-in; do (cd e2e/$$module && CGO_ENABLED=0 go vet ./...) || exit; done

advisories: ## Check the dependencies against the RustSec database
	$(NEED) cargo-deny
	cargo-deny --locked check advisories

crds: ## Regenerate the chart's CRDs and the manual's references from the code
	REWRITE_CRDS=1 cargo test --locked --workspace --test manifests --test reference
	REWRITE_CRDS=1 cargo test --locked --workspace --test local the_manuals_table

binaries: ## Static release builds in dist/bin
	scripts/build-static dist/bin evenkeel evenkeel-proxy origin

# After this tree's programs, because it borrows their compiled dependencies.
released: binaries
	e2e/scripts/released build

record-release: released ## Record the commands, values, fields and metrics of the commit in e2e/released-commit
	$(NEED) helm
	cargo test --locked --workspace --test released -- --ignored

image: ## The container image, compiled inside the build; name it with IMAGE=
	$(ENGINE) build --tag $(IMAGE) .

dist: binaries ## The programs, the image and the chart as archives in dist/release; name the image with IMAGE=
	$(NEED) helm
	scripts/dist $(ENGINE) $(IMAGE)

cluster: binaries
	e2e/scripts/cluster up
	e2e/scripts/load-images
	e2e/with-cluster e2e/scripts/install
