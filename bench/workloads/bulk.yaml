# Batches of 1 MB as fast as possible, up to the data limit.
throughput: -1
duration: 30s
partitions: 16
batch-size: 1MB
linger-ms: 100
consumers: 0
