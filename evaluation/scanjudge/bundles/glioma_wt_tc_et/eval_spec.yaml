format: 1
label_space: {0: background, 1: necrotic_core, 2: edema, 3: enhancing}
eval_regions: {WT: [1, 2, 3], TC: [1, 3], ET: [3]}
metrics: [dice, hd95]
surface: directed
both_empty: perfect  # as in BraTS
