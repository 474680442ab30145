# One producer with one record in flight: the round trip of a lone request.
throughput: -1
duration: 5s
warmup: 1s
partitions: 1
records-per-request: 1
max-in-flight: 1
consumers: 0
