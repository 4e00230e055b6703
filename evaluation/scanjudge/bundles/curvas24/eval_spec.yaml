format: 1
label_space: {0: background, 1: pancreas, 2: kidney, 3: liver}
consensus: unanimous
probabilities: with_labels
metrics: [dice, confidence, ece, curvas_crps]
skip_empty_reference: [curvas_crps]
ece_bins: 50
ranking: {metrics: [Dice, Confidence, ECE, CRPS]}
