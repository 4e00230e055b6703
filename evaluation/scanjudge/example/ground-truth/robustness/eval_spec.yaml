format: 1
thresholds: 0.5
