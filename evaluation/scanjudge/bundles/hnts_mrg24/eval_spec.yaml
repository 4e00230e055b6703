format: 1
label_space: {0: background, 1: GTVp, 2: GTVn}
metrics: [pooled_dice]
both_empty: perfect
geometry: resample
ranking: {metrics: [PooledDice]}
