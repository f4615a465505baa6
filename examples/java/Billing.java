import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.google.gson.Gson;
import com.google.gson.JsonParseException;
import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import java.io.IOException;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeoutException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A Recheck consumer that writes one invoice for each order, on MySQL or MariaDB. */
public final class Billing {
  private static final String NAMESPACE =
      System.getenv().getOrDefault("RECHECK_NAMESPACE", "recheck");
  private static final String TOPIC = "orders";
  private static final String CONSUMER = "billing";
  /** At most the pair's `prefetch`. */
  private static final int PREFETCH = 32;
  /** The topic's `dedup_window`. */
  private static final Duration DEDUP_WINDOW = Duration.ofDays(30);
  /** At most a quarter of the topic's `recheck_after`, and at most a second. */
  private static final long REPORT_INTERVAL_MILLIS = 250;

  private static final int DUPLICATE_KEY = 1062;
  private static final long STARTED_AT = System.currentTimeMillis();
  private static final Gson JSON = new Gson();
  private static final Logger LOG = LoggerFactory.getLogger(Billing.class);

  private final Connection db;
  private final com.rabbitmq.client.Connection broker;
  /** Outcomes that are not reported yet. One that exceeds the capacity causes a redelivery. */
  private final BlockingQueue<Outcome> outcomes = new LinkedBlockingQueue<>(10_000);
  /** Unacknowledged messages, starting with the one being processed. Bounded by PREFETCH. */
  private volatile BlockingQueue<Message> inFlight = new LinkedBlockingQueue<>();

  private volatile Exception terminalError;

  private Billing(Connection db, com.rabbitmq.client.Connection broker) {
    this.db = db;
    this.broker = broker;
  }

  /** Consumes until the process is killed, which is safe at any time. */
  public static void main(String[] arguments) throws Exception {
    var factory = new ConnectionFactory();
    factory.setUri(getRequiredEnv("AMQP_URL"));
    factory.setAutomaticRecoveryEnabled(false);
    if (factory.isSSL()) {
      throw new IllegalArgumentException("amqps in AMQP_URL requires certificate verification");
    }
    var url = getRequiredEnv("JDBC_URL");
    var user = getRequiredEnv("JDBC_USER");
    var password = getRequiredEnv("JDBC_PASSWORD");
    while (true) {
      // A resource alarm blocks a publishing connection, including its acks, so the consumer uses
      // a separate connection.
      try (var db = DriverManager.getConnection(url, user, password);
          var consumeConnection = factory.newConnection();
          var publishConnection = factory.newConnection()) {
        new Billing(db, consumeConnection).runConsumer(publishConnection.createChannel());
      } catch (Exception outage) {
        // The broker requeues unacked messages, and their attempt count does not increase.
        LOG.warn("the consumer failed; reconnecting in 2 seconds", outage);
        Thread.sleep(2000);
      }
    }
  }

  /**
   * Inserts the invoice. It must neither commit nor suppress an SQLException, because a deadlock
   * also rolls back the inbox row.
   */
  private void handleOrder(byte[] body) throws SQLException {
    var order = JSON.fromJson(new String(body, UTF_8), Order.class);
    if (order == null || order.id == null) {
      throw new JsonParseException("the body is not an order");
    }
    executeUpdate("INSERT INTO invoices (order_id, sku) VALUES (?, ?)", order.id, order.sku);
  }

  private void runConsumer(Channel reportChannel) throws Exception {
    db.setAutoCommit(false);
    // Pruning would otherwise lock the gaps that other replicas insert into.
    db.setTransactionIsolation(Connection.TRANSACTION_READ_COMMITTED);
    db.setNetworkTimeout(Runnable::run, 60_000);
    publishReport(
        reportChannel, Map.of("topic", TOPIC, "consumer", CONSUMER, "started_at", STARTED_AT));
    var timer = Executors.newSingleThreadScheduledExecutor();
    timer.scheduleWithFixedDelay(
        () -> flushOutcomes(reportChannel), 0, REPORT_INTERVAL_MILLIS, MILLISECONDS);
    try {
      while (true) {
        pruneInbox();
        if (isPaused()) {
          Thread.sleep(1000);
        } else {
          consumeUntilPaused();
        }
      }
    } finally {
      timer.shutdown();
      flushOutcomes(reportChannel);
    }
  }

  /** Closing the channel requeues prefetched messages. Cancelling the consumer would not. */
  private void consumeUntilPaused() throws Exception {
    var messages = new LinkedBlockingQueue<Message>();
    var arrivals = new Semaphore(0);
    inFlight = messages;
    try (var channel = broker.createChannel()) {
      channel.basicQos(PREFETCH);
      channel.basicConsume(
          buildQueueName("work"),
          false,
          (tag, delivery) -> arrivals.release(bufferDelivery(channel, delivery, messages) ? 1 : 0),
          tag -> terminalError = new IOException("the broker cancelled the subscription"),
          (tag, signal) ->
              terminalError = signal.isInitiatedByApplication() ? terminalError : signal);
      do {
        processForOneSecond(channel, arrivals);
        pruneInbox();
      } while (!isPaused());
    } finally {
      // Deliveries of the closed channel may still arrive in the old queue.
      inFlight = new LinkedBlockingQueue<>();
    }
  }

  private static boolean bufferDelivery(
      Channel channel, Delivery delivery, BlockingQueue<Message> messages) throws IOException {
    try {
      return messages.add(new Message(delivery));
    } catch (IllegalArgumentException malformed) {
      LOG.warn("dead-lettering a malformed delivery: {}", malformed.getMessage());
      channel.basicReject(delivery.getEnvelope().getDeliveryTag(), false);
      return false;
    }
  }

  private void processForOneSecond(Channel channel, Semaphore arrivals) throws Exception {
    long startNanos = System.nanoTime();
    while (terminalError == null && System.nanoTime() - startNanos < 1_000_000_000L) {
      if (arrivals.tryAcquire(REPORT_INTERVAL_MILLIS, MILLISECONDS)) {
        outcomes.offer(processMessage(inFlight.element()));
        channel.basicAck(inFlight.remove().tag, false);
      }
    }
    if (terminalError != null) {
      throw terminalError;
    }
  }

  /** An exception from this method means an outage, not a failure of the message. */
  private Outcome processMessage(Message message) throws SQLException {
    var outcome =
        insertInboxRow(message.id) ? runHandler(message) : new Outcome(message.id, true, null);
    if (outcome.failure == null) {
      db.commit();
    } else {
      db.rollback();
      LOG.warn("failed to process a message: {}", JSON.toJson(outcome.failure));
    }
    return outcome;
  }

  /** Inserts the id into the inbox, and returns false if it is a duplicate. */
  private boolean insertInboxRow(String id) throws SQLException {
    try {
      var sql = "INSERT INTO recheck_inbox (consumer, topic, id) VALUES (?, ?, ?)";
      executeUpdate(sql, CONSUMER, TOPIC, id.getBytes(UTF_8));
      return true;
    } catch (SQLException error) {
      if (error.getErrorCode() == DUPLICATE_KEY) {
        return false;
      }
      throw error;
    }
  }

  private Outcome runHandler(Message message) throws SQLException {
    long now = System.currentTimeMillis();
    if (message.expires <= now) {
      return message.toFailure("expired", "");
    }
    if (message.created < now - DEDUP_WINDOW.toMillis()) {
      return message.toFailure("too_old", "the message was created before the dedup window");
    }
    try {
      handleOrder(message.body);
      return new Outcome(message.id, false, null);
    } catch (JsonParseException error) {
      return message.toFailure("permanent", error.toString());
    } catch (SQLException error) {
      // A lost connection, or a missing table or privilege, would fail any message.
      if (Objects.toString(error.getSQLState()).matches("(08|42).*")) {
        throw error;
      }
      return message.toFailure("", error.toString());
    } catch (RuntimeException error) {
      return message.toFailure("", error.toString());
    }
  }

  /** Runs on the timer's thread, so that a slow handler is not mistaken for a lost message. */
  private synchronized void flushOutcomes(Channel reportChannel) {
    // With this read order, a message that finishes concurrently is in at least one of the lists.
    var unfinished = inFlight.stream().map(message -> message.id).toList();
    var finished = new ArrayList<Outcome>();
    outcomes.drainTo(finished, 1000);
    if (unfinished.isEmpty() && finished.isEmpty()) {
      return;
    }
    var ids = finished.stream().filter(outcome -> outcome.failure == null).map(Outcome::id);
    var failures = finished.stream().map(Outcome::failure).filter(Objects::nonNull);
    publishReport(
        reportChannel,
        Map.of(
            "topic", TOPIC,
            "consumer", CONSUMER,
            "ids", ids.toList(),
            "duplicates", finished.stream().filter(Outcome::duplicate).count(),
            "failures", failures.toList(),
            "in_hand", unfinished));
  }

  private void publishReport(Channel reportChannel, Map<String, Object> report) {
    var json = new AMQP.BasicProperties.Builder().contentType("application/json").deliveryMode(2);
    try {
      var body = JSON.toJson(report).getBytes(UTF_8);
      reportChannel.basicPublish("", NAMESPACE + ".status", json.build(), body);
    } catch (IOException | RuntimeException error) {
      terminalError = error;
    }
  }

  private boolean isPaused() throws IOException, TimeoutException {
    var channel = broker.createChannel();
    try {
      int flagCount = channel.queueDeclarePassive(buildQueueName("pause")).getMessageCount();
      channel.close();
      return flagCount > 0;
    } catch (IOException error) {
      // If only the channel has closed, the pause queue does not exist, so the pair is active.
      if (broker.isOpen() && !channel.isOpen()) {
        return false;
      }
      throw error;
    }
  }

  /** Deletes a batch of the inbox rows that are older than the dedup window plus one day. */
  private void pruneInbox() throws SQLException {
    var sql =
        "DELETE FROM recheck_inbox WHERE consumer = ? AND topic = ?"
            + " AND processed_at < utc_timestamp(6) - INTERVAL ? SECOND LIMIT 5000";
    executeUpdate(sql, CONSUMER, TOPIC, DEDUP_WINDOW.plusDays(1).toSeconds());
    db.commit();
  }

  private void executeUpdate(String sql, Object... values) throws SQLException {
    try (var statement = db.prepareStatement(sql)) {
      for (int i = 0; i < values.length; i++) {
        statement.setObject(i + 1, values[i]);
      }
      statement.executeUpdate();
    }
  }

  private static String buildQueueName(String kind) {
    return String.join(".", NAMESPACE, kind, TOPIC, CONSUMER);
  }

  private static String getRequiredEnv(String name) {
    return Objects.requireNonNull(System.getenv(name), "missing environment variable " + name);
  }

  private static final class Order {
    Long id;
    String sku;
  }

  /** The result of a delivery. The message is confirmed if `failure` is null. */
  private record Outcome(String id, boolean duplicate, Map<String, Object> failure) {}

  private static final class Message {
    final long tag;
    final String id;
    final byte[] body;
    final long attempt;
    final long created;
    final long expires;

    Message(Delivery delivery) {
      var properties = delivery.getProperties();
      tag = delivery.getEnvelope().getDeliveryTag();
      id = Objects.toString(properties.getMessageId(), "");
      body = delivery.getBody();
      attempt = parseHeader(properties, "recheck-attempt", 0);
      created = parseHeader(properties, "recheck-created", System.currentTimeMillis());
      expires = parseHeader(properties, "recheck-expires", Long.MAX_VALUE);
      // An invalid id or attempt would make a whole report undecodable.
      if (id.isEmpty() || id.contains("\0") || id.getBytes(UTF_8).length > 255) {
        throw new IllegalArgumentException("the message has no valid message_id");
      } else if (attempt < 0 || attempt > Integer.MAX_VALUE) {
        throw new IllegalArgumentException("header recheck-attempt is out of range");
      }
    }

    /** A non-empty `reason` parks or closes the message. An empty one causes a retry. */
    Outcome toFailure(String reason, String error) {
      Map<String, Object> failure =
          Map.of(
              "id", id,
              "attempt", attempt,
              "error", error.substring(0, Math.min(error.length(), 1000)),
              "permanent", !reason.isEmpty(),
              "reason", reason);
      return new Outcome(id, false, failure);
    }

    private static long parseHeader(AMQP.BasicProperties properties, String name, long fallback) {
      var value = properties.getHeaders() == null ? null : properties.getHeaders().get(name);
      if (value != null && !(value instanceof Number)) {
        throw new IllegalArgumentException("header " + name + " is not a number");
      }
      return value == null ? fallback : ((Number) value).longValue();
    }
  }
}
