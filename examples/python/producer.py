"""A shop that stores orders in SQLite, and implements Recheck's Redeliver and List RPCs."""

import argparse
import hmac
import json
import logging
import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from typing import Any

import grpc
import pika
from pika.spec import Basic, BasicProperties
from recheck.v1 import producer_pb2 as proto

NAMESPACE = os.environ.get("RECHECK_NAMESPACE", "recheck")
TOPIC = "orders"
DEDUP_WINDOW_MILLIS = 30 * 86_400_000  # The topic's `dedup_window`.
MAX_PAGE_SIZE = 1000
# Applies once to connecting and once to the confirms. The callback service's timeout is 10 seconds.
BROKER_TIMEOUT_SECONDS = 4

# SQLite has one writer at a time, so ids increase in commit order, and the last listed id is a
# safe cursor. AUTOINCREMENT prevents the reuse of a deleted row's id.
SCHEMA = """CREATE TABLE IF NOT EXISTS orders (
    id INTEGER PRIMARY KEY AUTOINCREMENT, sku TEXT NOT NULL, created_at INTEGER NOT NULL)"""

log = logging.getLogger("shop")


def get_time_millis() -> int:
    return int(time.time() * 1000)


def open_database() -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(os.environ["SHOP_FILE"]))


@dataclass
class Message:
    id: str
    body: bytes
    created_at: int
    attempt: int = 1


def load_message(db: sqlite3.Connection, order_id: str) -> Message | None:
    """Build the message for both first deliveries and redeliveries, so that they are identical."""
    row = db.execute("SELECT id, sku, created_at FROM orders WHERE id = ?", (order_id,)).fetchone()
    # SQLite's type affinity would also match order 7 for the id "07".
    if row is None or str(row[0]) != order_id:
        return None
    return Message(order_id, json.dumps({"id": row[0], "sku": row[1]}).encode(), row[2])


def publish_messages(
    exchange: str, routing_key: str, messages: list[Message]
) -> dict[str, proto.Outcome]:
    """Return the outcome of each message that the broker acks or nacks before the timeout."""
    amqp = pika.URLParameters(os.environ["AMQP_URL"])
    amqp.blocked_connection_timeout = BROKER_TIMEOUT_SECONDS
    confirms: SimpleQueue[Basic.Ack | Basic.Nack] = SimpleQueue()
    returned_ids: set[str] = set()
    outcomes: dict[str, proto.Outcome] = {}
    with pika.Connection(amqp, timeout=BROKER_TIMEOUT_SECONDS) as connection:
        channel = connection.channel()
        channel.confirm_delivery(lambda frame: confirms.put(frame.method))
        # The broker returns an unroutable message, and then still acks it.
        channel.add_on_return_callback(
            lambda _c, _m, properties, _b: returned_ids.add(properties.message_id)
        )
        for message in messages:
            headers = {"recheck-attempt": message.attempt} if message.attempt > 1 else None
            properties = BasicProperties(message_id=message.id, delivery_mode=2, headers=headers)
            channel.basic_publish(exchange, routing_key, message.body, properties, mandatory=True)

        unconfirmed = dict(enumerate(messages, start=1))
        deadline = time.monotonic() + BROKER_TIMEOUT_SECONDS
        with suppress(Empty):
            while unconfirmed:
                confirm = confirms.get(timeout=max(0, deadline - time.monotonic()))
                last_tag = confirm.delivery_tag
                confirmed_tags = [
                    tag
                    for tag in unconfirmed
                    if tag == last_tag or (confirm.multiple and tag < last_tag)
                ]
                for tag in confirmed_tags:
                    message_id = unconfirmed.pop(tag).id
                    is_sent = isinstance(confirm, Basic.Ack) and message_id not in returned_ids
                    outcomes[message_id] = proto.OUTCOME_SENT if is_sent else proto.OUTCOME_REFUSED
    return outcomes


def create_orders(skus: list[str]) -> None:
    """Commit orders, and then publish them. The sweep redelivers any that fail to publish."""
    insert = "INSERT INTO orders (sku, created_at) VALUES (?, ?)"
    with open_database() as db:
        with db:
            ids = [str(db.execute(insert, (sku, get_time_millis())).lastrowid) for sku in skus]
        print(*ids, sep="\n")
        try:
            publish_messages(
                NAMESPACE,
                TOPIC,
                [order for order_id in ids if (order := load_message(db, order_id))],
            )
        except Exception as error:
            log.warning(
                "failed to publish orders %s; the sweep will redeliver them: %r", ids, error
            )


class ProducerService:
    def __init__(self, token: str) -> None:
        self.authorization = f"Bearer {token}".encode()

    def validate_request(self, topic: str, context: grpc.ServicerContext) -> None:
        authorization = dict(context.invocation_metadata()).get("authorization", "")
        if not hmac.compare_digest(str(authorization).encode(), self.authorization):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "the bearer token is missing or invalid")
        if topic != TOPIC:
            context.abort(grpc.StatusCode.NOT_FOUND, f"this producer has no topic {topic:.60}")

    def redeliver_messages(
        self, request: proto.RedeliverRequest, context: grpc.ServicerContext
    ) -> proto.RedeliverResponse:
        """The callback service retries each id that the response omits."""
        self.validate_request(request.topic, context)
        outcomes: dict[str, proto.Outcome] = {}
        redeliveries = []
        with open_database() as db:
            for requested in request.messages:
                message = load_message(db, requested.id)
                if message is None:
                    outcomes[requested.id] = proto.OUTCOME_MISSING
                elif message.created_at < get_time_millis() - DEDUP_WINDOW_MILLIS:
                    # The inbox may have pruned the id, and no header carries the message's age.
                    outcomes[requested.id] = proto.OUTCOME_TOO_OLD
                else:
                    redeliveries.append(replace(message, attempt=requested.attempt))
        try:
            outcomes |= publish_messages(
                "", f"{NAMESPACE}.work.{TOPIC}.{request.consumer}", redeliveries
            )
        except Exception as error:
            context.abort(
                grpc.StatusCode.UNAVAILABLE,
                f"failed to publish {len(redeliveries)} messages: {error!r}",
            )
        answers = [
            proto.Answer(id=message_id, outcome=outcome) for message_id, outcome in outcomes.items()
        ]
        return proto.RedeliverResponse(answers=answers)

    def list_messages(
        self, request: proto.ListRequest, context: grpc.ServicerContext
    ) -> proto.ListResponse:
        self.validate_request(request.topic, context)
        cursor = request.cursor or "0"
        if not cursor.isdecimal() or len(cursor) > 18:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "cursor must have 1 to 18 digits")
        limit = min(request.limit or MAX_PAGE_SIZE, MAX_PAGE_SIZE)
        started_at = get_time_millis()
        with open_database() as db:
            select = "SELECT id, created_at FROM orders WHERE id > ? ORDER BY id LIMIT ?"
            rows = db.execute(select, (int(cursor), limit)).fetchall()
        has_more = len(rows) == limit
        return proto.ListResponse(
            messages=[
                proto.Listed(id=str(order_id), created_at=created_at)
                for order_id, created_at in rows
            ],
            cursor=str(rows[-1][0]) if rows else cursor,
            more=has_more,
            complete_to=0 if has_more else started_at,
        )


def run_grpc_server(address: str, token: str) -> None:
    """gRPC returns UNIMPLEMENTED for the other methods, which the callback service accepts."""
    service = ProducerService(token)
    method_handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
        "Redeliver": grpc.unary_unary_rpc_method_handler(
            service.redeliver_messages,
            proto.RedeliverRequest.FromString,
            proto.RedeliverResponse.SerializeToString,
        ),
        "List": grpc.unary_unary_rpc_method_handler(
            service.list_messages,
            proto.ListRequest.FromString,
            proto.ListResponse.SerializeToString,
        ),
    }
    handler = grpc.method_handlers_generic_handler("recheck.v1.ProducerService", method_handlers)
    server = grpc.server(ThreadPoolExecutor(8), [handler], maximum_concurrent_rpcs=64)
    server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("order", help="commit and publish orders").add_argument("sku", nargs="+")
    commands.add_parser("serve", help="run the gRPC server").add_argument("address")
    arguments = parser.parse_args()
    required = ["AMQP_URL", "SHOP_FILE", *(["SHOP_TOKEN"] if arguments.command == "serve" else [])]
    if missing := [name for name in required if not os.environ.get(name)]:
        parser.error(f"missing environment variables: {', '.join(missing)}")

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("pika").setLevel(logging.CRITICAL)
    with open_database() as db:
        db.execute(SCHEMA)
    if arguments.command == "order":
        create_orders(arguments.sku)
    else:
        run_grpc_server(arguments.address, os.environ["SHOP_TOKEN"])


if __name__ == "__main__":
    main()
