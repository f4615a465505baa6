"""A Recheck consumer that writes one invoice for each order, on PostgreSQL."""

import json
import logging
import os
import time
from collections import deque
from contextlib import closing
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from threading import Event, Semaphore
from typing import NoReturn, Self

import pika
import psycopg
from pika.adapters.thread_safe_connection import Channel
from pika.exceptions import ChannelClosedByBroker
from pika.spec import Basic, BasicProperties
from psycopg.rows import TupleRow

NAMESPACE = os.environ.get("RECHECK_NAMESPACE", "recheck")
TOPIC = "orders"
CONSUMER = "billing"
PREFETCH = 32  # At most the pair's `prefetch`.
DEDUP_WINDOW = timedelta(days=30)  # The topic's `dedup_window`.
REPORT_INTERVAL_SECONDS = 0.25  # At most a quarter of the topic's `recheck_after`, and at most 1.
STARTED_AT = int(time.time() * 1000)

Database = psycopg.Connection[TupleRow]
log = logging.getLogger(CONSUMER)


class PermanentError(Exception):
    """A non-retryable failure. `reason` determines whether the message is parked or closed."""

    def __init__(self, message: str, reason: str = "permanent") -> None:
        super().__init__(message)
        self.reason = reason


def handle_order(db: Database, body: bytes) -> None:
    """Insert the invoice. This function runs in the inbox transaction, and must not commit."""
    try:
        order = json.loads(body)
        invoice = (order["id"], order["sku"])
    except (ValueError, KeyError, TypeError) as error:
        raise PermanentError(f"the body is not an order: {error!r}") from error
    db.execute("INSERT INTO invoices (order_id, sku) VALUES (%s, %s)", invoice)


@dataclass(frozen=True)
class Message:
    tag: int
    id: str
    body: bytes
    attempt: int
    created: int | None
    expires: int | None

    @classmethod
    def parse(cls, tag: int, properties: BasicProperties, body: bytes) -> Self:
        """Raise ValueError for an id or a header that would make a whole report undecodable."""

        def parse_header(name: str, bits: int) -> int | None:
            value = (properties.headers or {}).get(name)
            if value is None or (isinstance(value, int) and 0 <= value < 2**bits):
                return value
            raise ValueError(f"header {name} has the wrong type or range")

        message_id = properties.message_id
        if not isinstance(message_id, str) or not message_id or "\0" in message_id:
            raise ValueError("the message has no valid message_id")
        attempt = parse_header("recheck-attempt", 32) or 0
        created = parse_header("recheck-created", 63)
        expires = parse_header("recheck-expires", 63)
        return cls(tag, message_id, body, attempt, created, expires)

    def check_age(self) -> None:
        now = time.time()
        if self.expires is not None and self.expires / 1000 <= now:
            raise PermanentError("the message has expired", "expired")
        if self.created is not None and self.created / 1000 < now - DEDUP_WINDOW.total_seconds():
            raise PermanentError("the message was created before the dedup window", "too_old")


@dataclass
class Failure:
    id: str
    attempt: int
    error: str
    permanent: bool
    reason: str


@dataclass
class Report:
    ids: list[str] = field(default_factory=list)
    duplicates: int = 0
    failures: list[Failure] = field(default_factory=list)
    in_hand: list[str] = field(default_factory=list)
    started_at: int = 0


def process_message(db: Database, message: Message, report: Report) -> None:
    """Add the outcome to `report`. An exception means an outage, and consumes no attempt."""
    is_new = db.execute(
        "INSERT INTO recheck_inbox (consumer, topic, id) VALUES (%s, %s, %s)"
        " ON CONFLICT DO NOTHING",
        (CONSUMER, TOPIC, message.id),
    ).rowcount
    try:
        if is_new:
            message.check_age()
            handle_order(db, message.body)
            # If the handler suppressed an SQL error, this fails. COMMIT would silently roll back.
            db.execute("SELECT")
        db.commit()
    except Exception as error:
        db.rollback()
        # A full disk, or a missing table or privilege, would fail any message.
        if isinstance(error, psycopg.Error) and (error.sqlstate or "")[:2] in ("42", "53"):
            raise
        log.warning("failed to process message %r: %r", message.id, error)
        reason = error.reason if isinstance(error, PermanentError) else ""
        text = repr(error)[:1000]
        report.failures.append(Failure(message.id, message.attempt, text, bool(reason), reason))
    else:
        report.ids.append(message.id)
        report.duplicates += not is_new


def prune_inbox(db: Database) -> None:
    """Delete a batch of the inbox rows that are older than the dedup window plus one day."""
    db.execute(
        # `id >= ''` matches the predicate of the partial index on processed_at.
        "DELETE FROM recheck_inbox WHERE ctid = ANY(ARRAY("
        " SELECT ctid FROM recheck_inbox WHERE consumer = %s AND topic = %s AND id >= ''"
        " AND processed_at < now() - %s ORDER BY processed_at LIMIT 1000 FOR UPDATE SKIP LOCKED))",
        (CONSUMER, TOPIC, DEDUP_WINDOW + timedelta(days=1)),
    )
    db.commit()


class Subscription:
    """Receives deliveries on pika's thread, and buffers them until they are acked."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.in_flight: deque[Message] = deque()  # Bounded by PREFETCH.
        self.arrivals = Semaphore(0)
        self.cancelled = Event()
        channel.add_on_cancel_callback(lambda _: self.cancelled.set())
        channel.basic_qos(prefetch_count=PREFETCH)
        channel.basic_consume(f"{NAMESPACE}.work.{TOPIC}.{CONSUMER}", self.buffer_delivery)

    def buffer_delivery(
        self, channel: Channel, method: Basic.Deliver, properties: BasicProperties, body: bytes
    ) -> None:
        tag = method.delivery_tag or 0
        try:
            self.in_flight.append(Message.parse(tag, properties, body))
            self.arrivals.release()
        except ValueError as error:
            log.warning("dead-lettering malformed delivery %d: %s", tag, error)
            channel.basic_reject(tag, requeue=False)

    def process_for_one_interval(self, db: Database) -> Report:
        if self.cancelled.is_set() or not self.channel.is_open:
            raise ConnectionError("the subscription has ended")
        report = Report()
        deadline = time.monotonic() + REPORT_INTERVAL_SECONDS
        while (timeout := deadline - time.monotonic()) > 0:
            if not self.arrivals.acquire(timeout=timeout):
                break
            process_message(db, self.in_flight[0], report)
            self.channel.basic_ack(self.in_flight.popleft().tag)
        report.in_hand = [message.id for message in self.in_flight.copy()]
        return report


def send_report(report_channel: Channel, report: Report) -> None:
    """Publish without waiting for a confirm, since a lost report only causes a redelivery."""
    if report != Report():
        body = json.dumps({"topic": TOPIC, "consumer": CONSUMER, **asdict(report)})
        properties = BasicProperties(content_type="application/json", delivery_mode=2)
        report_channel.basic_publish("", f"{NAMESPACE}.status", body.encode(), properties)


def is_paused(broker: pika.Connection) -> bool:
    channel = broker.channel()
    try:
        pause_queue = channel.queue_declare(f"{NAMESPACE}.pause.{TOPIC}.{CONSUMER}", passive=True)
    except ChannelClosedByBroker as error:
        if error.reply_code == 404:
            return False
        raise
    finally:
        channel.abort()
    return bool(pause_queue.method.message_count)


def consume_messages(db: Database, broker: pika.Connection, report_channel: Channel) -> NoReturn:
    send_report(report_channel, Report(started_at=STARTED_AT))
    while True:
        prune_inbox(db)
        while is_paused(broker):
            time.sleep(1)
        # Closing the channel requeues prefetched messages. Cancelling the consumer would not.
        with closing(broker.channel()) as channel:
            subscription = Subscription(channel)
            while not is_paused(broker):
                for _ in range(4):
                    send_report(report_channel, subscription.process_for_one_interval(db))
                prune_inbox(db)


def main() -> NoReturn:
    """Consume until the process is killed, which is safe at any time."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("pika").setLevel(logging.CRITICAL)
    database_url = os.environ["BILLING_DB"]
    amqp = pika.URLParameters(os.environ["AMQP_URL"])
    amqp.blocked_connection_timeout = 30
    while True:
        try:
            # A resource alarm blocks a publishing connection, including its acks, so consuming
            # uses a separate connection.
            with (
                psycopg.connect(database_url, connect_timeout=10) as db,
                pika.Connection(amqp) as consume_connection,
                pika.Connection(amqp) as publish_connection,
            ):
                db.execute("SET statement_timeout = '30s'")
                consume_messages(db, consume_connection, publish_connection.channel())
        except Exception as error:
            # The broker requeues unacked messages, and their attempt count does not increase.
            log.warning("the consumer failed; reconnecting in 2 seconds: %r", error)
            time.sleep(2)


if __name__ == "__main__":
    main()
