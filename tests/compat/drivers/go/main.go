// Drives franz-go for the compatibility suite. harness/drivers.py describes the commands.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const patience = 60 * time.Second

type record struct {
	Key       *string      `json:"key"`
	Value     *string      `json:"value"`
	Headers   [][2]*string `json:"headers"`
	Timestamp int64        `json:"timestamp"`
}

type consumed struct {
	Offset        int64  `json:"offset"`
	LogAppendTime bool   `json:"log_append_time"`
	Record        record `json:"record"`
}

type command struct {
	Op, Address, Topic, Codec, Acks string
	Idempotent                      bool
	Partition                       int32
	Offset                          int64
	Timestamp                       *int64
	Count                           int
	Records                         []record
}

type driver struct {
	producer, consumer *kgo.Client
	sent               []chan kgo.ProduceResult
}

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

var acks = map[string]kgo.Acks{"0": kgo.NoAck(), "1": kgo.LeaderAck(), "all": kgo.AllISRAcks()}

func toBytes(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

func toText(bytes []byte) *string {
	if bytes == nil {
		return nil
	}
	text := string(bytes)
	return &text
}

func connect(address string, options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options,
		kgo.SeedBrokers(address),
		kgo.MetadataMinAge(100*time.Millisecond),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)),
	)...)
}

func (d *driver) openProducer(c command) (err error) {
	options := []kgo.Opt{
		kgo.ProducerBatchCompression(codecs[c.Codec]),
		kgo.ProducerBatchMaxBytes(16384),
		kgo.RequiredAcks(acks[c.Acks]),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	}
	if !c.Idempotent {
		options = append(options, kgo.DisableIdempotentWrite())
	}
	d.sent = nil
	d.producer, err = connect(c.Address, options...)
	return err
}

func (d *driver) send(c command) {
	for _, r := range c.Records {
		outgoing := &kgo.Record{
			Topic:     c.Topic,
			Partition: c.Partition,
			Key:       toBytes(r.Key),
			Value:     toBytes(r.Value),
			Timestamp: time.UnixMilli(r.Timestamp),
		}
		for _, header := range r.Headers {
			outgoing.Headers = append(outgoing.Headers, kgo.RecordHeader{Key: *header[0], Value: toBytes(header[1])})
		}
		done := make(chan kgo.ProduceResult, 1)
		d.sent = append(d.sent, done)
		d.producer.Produce(context.Background(), outgoing, func(r *kgo.Record, err error) {
			done <- kgo.ProduceResult{Record: r, Err: err}
		})
	}
}

func (d *driver) closeProducer() ([]int64, error) {
	defer d.producer.Close()
	deadline := time.After(patience)
	offsets := []int64{}
	for _, done := range d.sent {
		select {
		case result := <-done:
			if result.Err != nil {
				return nil, result.Err
			}
			offsets = append(offsets, result.Record.Offset)
		case <-deadline:
			return nil, fmt.Errorf("only %d of %d records were acknowledged", len(offsets), len(d.sent))
		}
	}
	return offsets, nil
}

func (d *driver) openConsumer(c command) (err error) {
	start := kgo.NewOffset().At(c.Offset)
	if c.Timestamp != nil {
		start = kgo.NewOffset().AfterMilli(*c.Timestamp)
	}
	d.consumer, err = connect(c.Address,
		kgo.FetchMaxWait(100*time.Millisecond),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{c.Topic: {c.Partition: start}}))
	return err
}

func (d *driver) poll(count int) ([]consumed, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	all := []consumed{}
	for len(all) < count {
		fetches := d.consumer.PollRecords(ctx, count-len(all))
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("after %d of %d records: %w", len(all), count, err)
		}
		for _, r := range fetches.Records() {
			headers := [][2]*string{}
			for _, header := range r.Headers {
				headers = append(headers, [2]*string{&header.Key, toText(header.Value)})
			}
			content := record{toText(r.Key), toText(r.Value), headers, r.Timestamp.UnixMilli()}
			all = append(all, consumed{r.Offset, r.Attrs.TimestampType() == 1, content})
		}
	}
	return all, nil
}

func (d *driver) run(c command) (any, error) {
	switch c.Op {
	case "open_producer":
		return nil, d.openProducer(c)
	case "send":
		d.send(c)
		return nil, nil
	case "close_producer":
		return d.closeProducer()
	case "open_consumer":
		return nil, d.openConsumer(c)
	case "poll":
		return d.poll(c.Count)
	case "close_consumer":
		d.consumer.Close()
		return nil, nil
	}
	return nil, fmt.Errorf("unknown command %q", c.Op)
}

func main() {
	var d driver
	commands, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var c command
		if err := commands.Decode(&c); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		result, err := d.run(c)
		answer := map[string]any{"result": result}
		if err != nil {
			answer = map[string]any{"error": err.Error()}
		}
		if err := answers.Encode(answer); err != nil {
			log.Fatal(err)
		}
	}
}
