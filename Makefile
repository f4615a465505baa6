# Each target that needs RabbitMQ and PostgreSQL fetches them if they are missing, and starts
# private ones. See scripts/servers for the choices. Programs are named with --bin and not
# --package, so that all targets share one build of the dependencies.
WITH_SERVERS = servers=$$(scripts/servers $(WHICH)) && PATH="$$servers:$$PATH"
WITH_TOOLS = tools=$$(scripts/tools) && PATH="$$tools:$$PATH"
PROFILE = release
SCRIPTS = $(shell git grep -l -E '^\#!/.*sh$$')
# Fails if one of the packages $(2) depends on the crate $(1).
FORBID_DEPENDENCY = tree=$$(cargo tree --locked --all-features --edges normal --prefix none $(addprefix --package=,$(2))) && \
    ! echo "$$tree" | grep '^$(1) '

test chaos bench stored: WHICH = all

.PHONY: demo test lint bench chaos stored e2e cluster install-test

demo:
	cargo build --locked --bin recheck
	@$(WITH_SERVERS) exec cargo run --quiet --locked --bin recheck -- demo $(ARGS)

# The system tests often wait for timers, so more of them run at once than there are cores.
test:
	browser=$$(scripts/browser) && clients=$$(scripts/clients) && PATH="$$browser:$$clients:$$PATH" && \
	$(WITH_SERVERS) cargo test --locked --workspace $(ARGS) -- --test-threads=6 $(ONLY)

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	for features in producer,postgres producer,mysql consumer,postgres consumer,mysql,redis; do \
	    cargo clippy --locked --package recheck --no-default-features --features rabbitmq,$$features -- -D warnings || exit; \
	done
	$(call FORBID_DEPENDENCY,lapin,recheck-producer recheck-consumer recheck-callback)
	$(call FORBID_DEPENDENCY,sqlx,recheck-core recheck-runtime recheck-transport recheck-rabbitmq)
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --workspace --no-deps
	$(WITH_TOOLS) shellcheck --external-sources $(SCRIPTS)
	clients=$$(scripts/clients) && "$$clients/lint-examples"
	$(WITH_TOOLS) buf lint proto
	$(WITH_TOOLS) biome ci --error-on-warnings
	$(WITH_TOOLS) tsc --noEmit --allowJs --checkJs --strict --target es2022 --module es2022 crates/*/assets/*.js
	$(WITH_TOOLS) promtool check rules deploy/monitoring/alerts.yaml
	$(WITH_TOOLS) promtool test rules deploy/monitoring/alerts.test.yaml

bench:
	$(WITH_SERVERS) cargo run --locked --release --bin recheck-bench -- $(ARGS)

chaos:
	cargo build --locked --profile $(PROFILE) --bin application --bin recheck-under-test --bin chaos
	$(WITH_SERVERS) cargo run --locked --profile $(PROFILE) --bin chaos -- $(ARGS)

stored:
	cargo build --locked --bin recheck-under-test
	$(WITH_SERVERS) cargo run --locked --bin record-stores -- tests/stored/$(or $(VERSION),$(error name the VERSION))

e2e:
	tests/e2e/compose

cluster:
	tests/e2e/cluster

install-test:
	tests/e2e/install
