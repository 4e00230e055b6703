format: 1
label_space: {0: background, 1: necrotic_core, 2: edema, 3: enhancing}
eval_regions: {WT: [1, 2, 3], TC: [1, 3], ET: [3]}
metrics: [lesion_dice, lesion_hd95, dice, hd95]
both_empty: perfect
lesion: {growth: 3, min_volume_mm3: 50}
surface: area_weighted
penalty_mm: 374
ranking: {metrics: ["LesionDice_*", "LesionHD95_*"], method: pooled-ranks}
