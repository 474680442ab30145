# 100 producers, whose requests hold one record for each of 16 out of 1,000 partitions.
throughput: -1
duration: 5s
warmup: 1s
keys: uniform
partitions: 1000
producers: 100
records-per-request: 16
consumers: 0
