# shellcheck shell=bash
# Shared by the two Docker tests: image builds, the load generator, the final check and clean-up.
#
#   IMAGES=official  pull the official images; the default if a registry is reachable
#   IMAGES=stand-in  build substitute images from Debian's packages; the default otherwise
#   BINARY=host      copy a host-built binary into the Dockerfile's runtime stage; the default with IMAGES=stand-in
#   BINARY=docker    run the Dockerfile's build stage too; the default with IMAGES=official

repository_root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
temp_directory=$(mktemp -d)
PATH=$("$repository_root/scripts/tools"):$PATH
COMPOSE="docker compose"
$COMPOSE version >/dev/null 2>&1 || COMPOSE=docker-compose
export COMPOSE COMPOSE_PROJECT_NAME=recheck-e2e-$$ ENV_FILE=$temp_directory/env RECHECK_IMAGE=recheck:e2e
export COMPOSE_FILE=$repository_root/deploy/compose/compose.yaml \
    COMPOSE_PROGRESS=quiet RECHECK_PORTS=17400-17409
network=${COMPOSE_PROJECT_NAME}_default
load_container=$COMPOSE_PROJECT_NAME-load
database_service=postgres

log_step() { printf '%4ds %s\n' "$SECONDS" "$*"; }
run_compose() { $COMPOSE --env-file "$ENV_FILE" "$@"; }
list_containers() { run_compose ps --all --quiet "$1"; }
run_sql() { run_compose exec -T "$database_service" psql --username=postgres --quiet --tuples-only --no-align "$1" --command "$2"; }

clean_up() {
    local status=$?
    set +e
    if [ -s "$ENV_FILE" ]; then
        [ $status = 0 ] || run_compose logs --tail 40
        docker rm --force --volumes "$load_container" >/dev/null 2>&1
        run_compose unpause >/dev/null 2>&1
        run_compose down --volumes --remove-orphans --timeout 1
    fi
    rm -rf "$temp_directory"
    if [ $status = 0 ]; then echo "1 passed, 0 failed"; else echo "0 passed, 1 failed"; fi
    exit $status
}
trap clean_up EXIT
trap 'exit 130' INT TERM

# wait_until TIMEOUT_SECONDS DESCRIPTION COMMAND... retries COMMAND each second until it succeeds.
wait_until() {
    local deadline=$((SECONDS + $1)) description=$2
    shift 2
    until "$@" >/dev/null 2>&1; do
        [ $SECONDS -lt $deadline ] || { log_step "timed out waiting for $description"; return 1; }
        sleep 1
    done
}

build_images() {
    if [ -z "${IMAGES:-}" ]; then
        IMAGES=stand-in
        docker image inspect recheck-stand-in-debian >/dev/null 2>&1 ||
            ! timeout 60 docker pull --quiet debian:bookworm-slim >/dev/null 2>&1 || IMAGES=official
    fi
    if [ "$IMAGES" = stand-in ]; then
        BINARY=${BINARY:-host}
        "$repository_root/tests/e2e/stand-ins/build" debian rabbitmq postgres
        [ "$BINARY" = host ] || "$repository_root/tests/e2e/stand-ins/build" rust
        export {BASE_IMAGE=recheck-stand-in-debian,RUST_IMAGE=recheck-stand-in-rust}
        export {RABBITMQ_IMAGE=recheck-stand-in-rabbitmq,POSTGRES_IMAGE=recheck-stand-in-postgres}
    fi
    log_step "building $RECHECK_IMAGE from $IMAGES images, with the binary built by ${BINARY:=docker}"
    local dockerfile=$repository_root/deploy/Dockerfile context=$repository_root
    if [ "$BINARY" = host ]; then
        cargo build --quiet --release --locked --bin recheck --manifest-path "$repository_root/Cargo.toml"
        mkdir -p "$temp_directory/context/out"
        cp "${CARGO_TARGET_DIR:-$repository_root/target}/release/recheck" \
            /etc/ssl/certs/ca-certificates.crt "$temp_directory/context/out"
        sed '/ AS build$/,/^$/c FROM scratch AS build\nCOPY out /out\n' "$dockerfile" \
            >"$temp_directory/context/Dockerfile"
        dockerfile=$temp_directory/context/Dockerfile context=$temp_directory/context
    fi
    docker build --quiet --force-rm --file "$dockerfile" --build-arg RUST_IMAGE --build-arg BASE_IMAGE \
        --tag "$RECHECK_IMAGE" "$context" >/dev/null
}

# Inserts about 200 orders per second from a separate container, for at most 20 minutes.
start_load() {
    local password
    password=$(sed -n 's/^POSTGRES_PASSWORD=//p' "$ENV_FILE")
    # shellcheck disable=SC2016
    PGPASSWORD=$password docker run --detach --name "$load_container" --network "$network" \
        --env PGPASSWORD --env PGCONNECT_TIMEOUT=2 "${POSTGRES_IMAGE:-postgres:17}" bash -c '
        while [ $SECONDS -lt 1200 ]; do
            timeout 5 psql --host=postgres --username=postgres --quiet shop --command "
                INSERT INTO orders (sku, amount) SELECT n, 1000 * random() FROM generate_series(1, 50) n"
            sleep 0.2
        done' >/dev/null
}

get_status_count() { run_compose exec -T callback recheck status --json | sed -n "s/.*\"$1\": \([0-9]*\).*/\1/p"; }
has_confirmed_at_least() { [ "$(get_status_count confirmed)" -ge "$1" ]; }
has_invoice() { [ -n "$(run_sql billing "SELECT 1 FROM invoices WHERE order_id = $1")" ]; }

# Checks the whole pipeline, by inserting an order and waiting for its invoice.
wait_for_new_invoice() {
    wait_until 60 "the database to accept queries" run_sql shop "SELECT 1"
    wait_until 120 "the invoice of a new order" has_invoice \
        "$(run_sql shop "INSERT INTO orders (sku, amount) VALUES ('probe', 1) RETURNING id")"
}

# Stops the load, waits until the ledger confirms every order, and compares invoices with orders.
verify_invoices() {
    docker rm --force --volumes "$load_container" >/dev/null
    sleep 1
    run_sql shop "SELECT id, amount FROM orders ORDER BY id" >"$temp_directory/orders"
    local order_count
    order_count=$(wc -l <"$temp_directory/orders")
    wait_until 240 "$order_count orders to be confirmed" has_confirmed_at_least "$order_count" || true
    run_compose exec -T callback recheck status
    run_sql billing "SELECT order_id, amount FROM invoices ORDER BY order_id" >"$temp_directory/invoices"
    diff "$temp_directory/orders" "$temp_directory/invoices" >"$temp_directory/diff" \
        || { head -20 "$temp_directory/diff"; return 1; }
    [ "$order_count" -gt 1000 ]
    [ "$(get_status_count confirmed) $(get_status_count parked)" = "$order_count 0" ]
    log_step "each of $order_count orders has exactly one invoice"
}
