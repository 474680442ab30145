# JSON events in lz4 batches of 16 KiB, as fast as possible.
throughput: -1
duration: 5s
payload: json
record-size: 200
compression: lz4
precompress: true
batch-size: 16KiB
linger-ms: 5
partitions: 16
consumers: 0
