import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.Future;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives Kafka's Java clients for the suite. harness/drivers.py describes the commands. */
public final class Driver {
    private static final Duration PATIENCE = Duration.ofSeconds(60);

    private final List<Future<RecordMetadata>> sent = new ArrayList<>();
    private final Queue<ConsumerRecord<String, String>> received = new ArrayDeque<>();
    private KafkaProducer<String, String> producer;
    private KafkaConsumer<String, String> consumer;

    public static void main(String[] arguments) throws Exception {
        var driver = new Driver();
        var json = new ObjectMapper();
        var commands = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var answers = new PrintStream(System.out, true, UTF_8);
        for (String line; (line = commands.readLine()) != null; ) {
            var answer = new HashMap<String, Object>();
            try {
                answer.put("result", driver.run(json.readTree(line)));
            } catch (Exception failure) {
                answer.put("error", failure.toString());
            }
            answers.println(json.writeValueAsString(answer));
        }
    }

    private Object run(JsonNode command) throws Exception {
        switch (command.get("op").asText()) {
            case "open_producer" -> openProducer(command);
            case "send" -> send(command);
            case "close_producer" -> {
                return closeProducer();
            }
            case "open_consumer" -> openConsumer(command);
            case "poll" -> {
                return poll(command.get("count").asInt());
            }
            case "close_consumer" -> consumer.close();
            default -> {
                try (var admin = Admin.create(settings(command))) {
                    return administer(admin, command);
                }
            }
        }
        return null;
    }

    private void openProducer(JsonNode command) {
        var settings = settings(command);
        settings.put("compression.type", command.get("codec").asText());
        settings.put("acks", command.get("acks").asText());
        settings.put("enable.idempotence", command.get("idempotent").asBoolean());
        settings.put("delivery.timeout.ms", (int) PATIENCE.toMillis());
        sent.clear();
        producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    }

    private void send(JsonNode command) {
        var target = partition(command);
        for (JsonNode record : command.get("records")) {
            var outgoing = new ProducerRecord<>(
                    target.topic(),
                    target.partition(),
                    record.get("timestamp").asLong(),
                    record.get("key").textValue(),
                    record.get("value").textValue());
            for (JsonNode header : record.get("headers")) {
                String value = header.get(1).textValue();
                outgoing.headers().add(header.get(0).asText(), value == null ? null : value.getBytes(UTF_8));
            }
            sent.add(producer.send(outgoing));
        }
    }

    private List<Long> closeProducer() throws Exception {
        producer.close(PATIENCE);
        var offsets = new ArrayList<Long>();
        for (var acknowledgement : sent) {
            offsets.add(acknowledgement.get().offset());
        }
        return offsets;
    }

    private void openConsumer(JsonNode command) {
        var settings = settings(command);
        // A silent jump to another offset would hide lost records.
        settings.put("auto.offset.reset", "none");
        settings.put("fetch.max.wait.ms", 100);
        received.clear();
        consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        var source = partition(command);
        consumer.assign(List.of(source));
        long offset = command.get("offset").asLong();
        if (command.hasNonNull("timestamp")) {
            var wanted = Map.of(source, command.get("timestamp").asLong());
            offset = consumer.offsetsForTimes(wanted).get(source).offset();
        }
        consumer.seek(source, offset);
    }

    private List<Object> poll(int count) throws TimeoutException {
        var deadline = Instant.now().plus(PATIENCE);
        while (received.size() < count) {
            if (Instant.now().isAfter(deadline)) {
                throw new TimeoutException("only " + received.size() + " of " + count + " records came");
            }
            consumer.poll(Duration.ofMillis(100)).forEach(received::add);
        }
        var records = new ArrayList<Object>();
        while (records.size() < count) {
            records.add(describe(received.remove()));
        }
        return records;
    }

    private static Object describe(ConsumerRecord<String, String> record) {
        var headers = new ArrayList<List<String>>();
        for (Header header : record.headers()) {
            byte[] value = header.value();
            headers.add(Arrays.asList(header.key(), value == null ? null : new String(value, UTF_8)));
        }
        var content = new HashMap<String, Object>();
        content.put("key", record.key());
        content.put("value", record.value());
        content.put("headers", headers);
        content.put("timestamp", record.timestamp());
        return Map.of(
                "offset", record.offset(),
                "log_append_time", record.timestampType() == TimestampType.LOG_APPEND_TIME,
                "record", content);
    }

    private static Object administer(Admin admin, JsonNode command) throws Exception {
        String topic = command.path("topic").asText();
        return switch (command.get("op").asText()) {
            case "create_topic" -> {
                var wanted = new NewTopic(topic, command.get("partitions").asInt(), (short) 1);
                yield admin.createTopics(List.of(wanted)).topicId(topic).get().toString();
            }
            case "describe_topic" -> {
                var found = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
                var leaders = found.partitions().stream().map(each -> each.leader().id()).toList();
                yield Map.of("id", found.topicId().toString(), "leaders", leaders);
            }
            case "end_offset" -> {
                var target = partition(command);
                yield admin.listOffsets(Map.of(target, OffsetSpec.latest())).partitionResult(target).get().offset();
            }
            case "list_topics" -> admin.listTopics().names().get();
            case "delete_topic" -> admin.deleteTopics(List.of(topic)).all().get();
            case "list_brokers" -> admin.describeCluster().nodes().get().stream()
                    .map(node -> node.host() + ":" + node.port())
                    .toList();
            default -> throw new IllegalArgumentException("unknown command " + command);
        };
    }

    private static Map<String, Object> settings(JsonNode command) {
        return new HashMap<>(Map.of("bootstrap.servers", command.get("address").asText()));
    }

    private static TopicPartition partition(JsonNode command) {
        return new TopicPartition(command.get("topic").asText(), command.get("partition").asInt());
    }
}
