format: 1
metrics: [ap, auroc, score]
min_iou: 0.1
connectivity: 26
ranking: {metrics: [Score]}
