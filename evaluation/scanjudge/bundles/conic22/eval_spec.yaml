format: 1
array_file: labels.npy
instance_types: {1: neutrophil, 2: epithelial, 3: lymphocyte, 4: plasma, 5: eosinophil, 6: connective}
metrics: [mpq, pq]
pq_min_iou: 0.50000001  # strictly above a half
both_empty: zero
ranking: {metrics: [mPQ]}
