format: 1
thresholds: 0.5  # for the binary and multi-label datasets; or by dataset, as {breastmnist: 0.35}
scores: probabilities  # or logits
# seeds: [0, 1, 2]  # the seeds that every entry must bring
