# Like steady but faster, with eight consumers that each read everything.
throughput: 50k
duration: 10s
partitions: 16
producers: 4
subscriptions: 8
consumers: 1
linger-ms: 0
