# Steady, measured while one more consumer drains 4 GiB from another topic.
backlog: 4GiB
throughput: 20k
partitions: 16
producers: 4
consumers: 4
linger-ms: 0
