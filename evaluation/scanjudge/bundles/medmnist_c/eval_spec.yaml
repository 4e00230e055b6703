format: 1
thresholds: 0.5
scores: probabilities
ranking: {metrics: [BE]}
