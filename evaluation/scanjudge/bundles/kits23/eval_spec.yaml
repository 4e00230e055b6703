format: 1
label_space: {0: background, 1: kidney, 2: tumor, 3: cyst}
eval_regions: {kidney_and_mass: [1, 2, 3], mass: [2, 3], tumor: [2]}
metrics: [dice, nsd]
both_empty: perfect
surface: area_weighted
nsd_tolerance_mm: {kidney_and_mass: 1.0330772532390826, mass: 1.1328796488598762, tumor: 1.1498198361434828}
ranking: {metrics: [Dice, NSD], tie_break: [Dice_tumor]}
