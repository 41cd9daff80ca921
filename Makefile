KUBE_PINS := kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16
TEST_PINS := kubernetes-helm=4.2.0 kustomize=5.8.1 libfaketime=0.9.8 prometheus=2.34.0 lua=5.1.5
LINT_PINS := shellcheck=0.11.0 ruff=0.16.9 cargo-deny=0.19.0 actionlint=1.7.12
# What the upgrade tests start from.
OLDER_KUBE_PINS := kubernetes-server=1.33.4 kubernetes-client=1.33.4
# For the image of kubeadm's add-on.
COREDNS_PINS := coredns=1.8.4
# The C compiler of the static builds.
ZIG_PINS := zig=0.13.0
# Only where there is no `go` on PATH.
GO_PINS := go-nocgo=1.26.3

PYTHON ?= python3
IMAGE ?= hostgate:0.2.0
IMAGE_BUILDER ?= $(firstword $(foreach tool,docker podman buildah,$(if $(shell command -v $(tool)),$(tool))))

INSTALL_TOOLS := $(PYTHON) scripts/install-tools.py
LINT_BIN := .tools/lint/bin
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
MUSL_TRIPLES := x86_64-unknown-linux-musl aarch64-unknown-linux-musl
WITH_GO := PATH="$$PATH:$(CURDIR)/.tools/golang/bin"

# The node tests run dist/hostgate, unless HOSTGATE_BINARY is the absolute path of another static build.
ifeq ($(HOSTGATE_BINARY),)
STATIC_BINARY := dist
endif
NODE_BINARY := $(or $(HOSTGATE_BINARY),$(CURDIR)/dist/hostgate)

# Absolute, because cargo runs each crate's tests in its own folder. $(abspath) would split at spaces.
ifeq ($(KUBE_BIN_DIR),)
override KUBE_BIN_DIR := $(CURDIR)/.tools/kube/bin
CONTROL_PLANE := kube-tools
else ifeq ($(filter /%,$(firstword $(KUBE_BIN_DIR))),)
override KUBE_BIN_DIR := $(CURDIR)/$(KUBE_BIN_DIR)
endif
export KUBE_BIN_DIR
# The end-to-end tests mostly wait, and each may run a control plane of its own.
export RUST_TEST_THREADS ?= 4
export TEST_TOOLS_DIR := $(CURDIR)/.tools/test

# The main path with boxes: Nodes from the template, stock boxes, a Machine's life, a TPM, the agent's unit, the gateway,
# a shop, its upgrade and an update of the agent.
SHORT_NODE_TESTS := four_boxes_become_nodes a_deleted_machine_cleans a_deleted_namespace_cleans \
  two_stock_boxes a_pinned_box_joins a_box_joins_by_the_cloud_init_example on_a_managed_cluster bad_lines \
  a_shop_from_the_cluster_class a_stream_reaches_only a_lone_box_is_upgraded_in_place bad_binaries_are_undone

.DEFAULT_GOAL := help
.PHONY: help build demo dev test lint audit bench certs crd commands dist release image clusterctl clean
.PHONY: demo-nodes test-nodes test-nodes-short demo-build kube-tools test-tools lint-tools go-toolchain node-machine node-tools

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' Makefile
	@echo 'Tools are installed into .tools/. Set KUBE_BIN_DIR to use your own Kubernetes and etcd binaries.'

build: ## Build the debug binary
	cargo build --locked

demo: $(CONTROL_PLANE) demo-build ## Show the main job on a local control plane
	@"$(TARGET_DIR)/debug/examples/demo"

demo-nodes: node-tools $(STATIC_BINARY) ## Show boxes becoming a cluster, with Cluster API and kubeadm (needs root)
	cargo build --locked --example demo_nodes
	@"$(TARGET_DIR)/debug/examples/demo_nodes" "$(NODE_BINARY)"

dev: $(CONTROL_PLANE) demo-build ## Run the demo and leave it running, for kubectl
	@"$(TARGET_DIR)/debug/examples/demo" --keep

test: $(CONTROL_PLANE) test-tools ## Run the unit and end-to-end tests
	cargo test --locked --workspace

test-nodes: node-tools $(if $(STATIC_BINARY),release) ## Run the tests with Cluster API, kubeadm, boxes and TPMs, or only TESTS (needs root)
	HOSTGATE_BINARY="$(NODE_BINARY)" cargo test --locked --test nodes -- --test-threads=3 $(TESTS)

test-nodes-short: node-tools ## Run the few of those that .ci/run does, on the debug binary (needs root)
	cargo test --locked --test nodes -- --test-threads=3 $(SHORT_NODE_TESTS)

lint: test-tools lint-tools go-toolchain ## Check code, workflows, chart, alert rules and dependencies (needs promtool on PATH)
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --test nodes -- -D warnings
	$(LINT_BIN)/shellcheck .ci/run $(wildcard scripts/*.sh examples/*.sh src/cli/*.sh tests/lab/*.sh)
	$(LINT_BIN)/actionlint -shellcheck $(LINT_BIN)/shellcheck $(wildcard .github/workflows/*.yaml)
	cd tests/tools && $(WITH_GO) go mod tidy -diff
	$(LINT_BIN)/ruff check scripts
	$(LINT_BIN)/ruff format --check scripts
	.tools/test/bin/helm lint --strict manifests/chart
	promtool check rules manifests/monitoring/alerts.yaml
	promtool test rules manifests/monitoring/alerts.test.yaml
	$(LINT_BIN)/cargo-deny --locked check licenses bans sources

audit: lint-tools ## Check the dependencies against the RustSec advisories (needs the network)
	$(LINT_BIN)/cargo-deny --locked check advisories

bench: $(CONTROL_PLANE) $(if $(filter nodes stock first-command cluster-api tunnel idle-shop upgrade,$(ARMS)),node-tools) $(if $(filter tpm,$(ARMS)),node-machine) ## Run the usual benchmarks, or those in ARMS (needs h2load and GNU time on PATH)
	cargo bench --locked --bench bench -- $(ARMS)

certs: ## Write a CA and a serving certificate for localhost into certs/
	cargo run --locked -- certs --out certs --host localhost --host 127.0.0.1

crd: ## Generate the Host CRD from the Rust types
	UPDATE_CRD=1 cargo test --locked --lib crd

commands: ## Generate docs/commands.md from the command line
	UPDATE_COMMANDS=1 cargo test --locked --lib reference

# For musl, because a static glibc loads the machine's NSS modules to resolve a name, and can crash in them.
dist: ## Build the static binaries for amd64 and arm64 into dist/, and this machine's as dist/hostgate
	@$(INSTALL_TOOLS) zig $(ZIG_PINS)
	@for triple in $(MUSL_TRIPLES); do test -d "$$(rustc --print target-libdir --target $$triple)" || rustup target add $$triple; done
	CC_x86_64_unknown_linux_musl="$(CURDIR)/scripts/musl-cc.sh" CC_aarch64_unknown_linux_musl="$(CURDIR)/scripts/musl-cc.sh" \
	  CARGO_TARGET_X86_64_UNKNOWN_LINUX_MUSL_LINKER=rust-lld CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_LINKER=rust-lld \
	  cargo build --locked --release --bin hostgate $(addprefix --target=,$(MUSL_TRIPLES))
	install -D "$(TARGET_DIR)/x86_64-unknown-linux-musl/release/hostgate" dist/hostgate-linux-amd64
	install "$(TARGET_DIR)/aarch64-unknown-linux-musl/release/hostgate" dist/hostgate-linux-arm64
	install "$(TARGET_DIR)/$$(uname -m)-unknown-linux-musl/release/hostgate" dist/hostgate
	cd dist && sha256sum hostgate > hostgate.sha256

release: dist test-tools ## Write all that a release holds into dist/release. It needs no Docker
	PYTHON="$(PYTHON)" scripts/build-release.sh dist .tools/test/bin

image: dist ## Build the image IMAGE for this machine's architecture, with docker, podman or buildah (or IMAGE_BUILDER)
	$(or $(IMAGE_BUILDER),$(error make image needs docker, podman or buildah)) build --tag $(IMAGE) .

clusterctl: test-tools ## Write a provider repository for clusterctl into dist/clusterctl, with a gateway at GATEWAY_URL if given
	scripts/build-clusterctl-repository.sh dist/clusterctl .tools/test/bin/kustomize "$(GATEWAY_URL)"

clean: ## Remove build output and installed tools
	cargo clean
	rm -rf dist .tools

demo-build:
	cargo build --locked --bins --examples

kube-tools:
	@$(INSTALL_TOOLS) kube $(KUBE_PINS)

test-tools:
	@$(INSTALL_TOOLS) test $(TEST_PINS)

lint-tools:
	@$(INSTALL_TOOLS) lint $(LINT_PINS)

go-toolchain:
	@command -v go >/dev/null || $(INSTALL_TOOLS) golang $(GO_PINS)

node-machine:
	@scripts/prepare-machine.sh

node-tools: node-machine $(CONTROL_PLANE) test-tools go-toolchain
	@$(WITH_GO) scripts/build-go-tools.sh .tools/go .tools/test/bin/kustomize
	@$(INSTALL_TOOLS) older-kube $(OLDER_KUBE_PINS)
	@$(INSTALL_TOOLS) coredns $(COREDNS_PINS)
	@scripts/build-box-roots.sh .tools/roots
