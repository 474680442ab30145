# Requests of one 100-byte record on 64 connections, as fast as possible.
throughput: -1
duration: 5s
warmup: 500ms
record-size: 100
partitions: 16
producers: 64
records-per-request: 1
consumers: 0
