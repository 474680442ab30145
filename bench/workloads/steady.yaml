# A moderate fixed rate without linger, for produce and end-to-end latency.
throughput: 20k
duration: 10s
partitions: 16
producers: 4
consumers: 4
linger-ms: 0
