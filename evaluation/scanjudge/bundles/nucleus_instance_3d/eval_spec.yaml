format: 1
label_space: {0: background, 1: nucleus}
metrics: [pq, dice]
