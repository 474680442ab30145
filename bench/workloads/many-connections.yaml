# 10,000 producers that each send one record a second on a connection of their own.
throughput: 10k
duration: 10s
partitions: 16
producers: 10000
consumers: 4
