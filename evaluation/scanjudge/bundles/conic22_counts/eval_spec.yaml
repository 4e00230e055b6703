format: 1
metrics: [r2]
targets: [neutrophil, epithelial, lymphocyte, plasma, eosinophil, connective]
without_ids: by_position
ranking: {metrics: [R2]}
