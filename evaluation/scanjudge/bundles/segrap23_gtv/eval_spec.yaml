format: 1
label_space: {0: background, 1: GTVp, 2: GTVnd}
metrics: [dice, nsd]
both_empty: perfect
surface: area_weighted
nsd_tolerance_mm: 1
ranking: {metrics: [Dice, NSD]}
