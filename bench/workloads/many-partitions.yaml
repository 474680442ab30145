# A light keyed load over 10,000 partitions.
throughput: 10k
duration: 10s
warmup: 5s
keys: uniform
partitions: 10000
producers: 4
consumers: 4
timeout: 2m
