format: 1
metrics: [brats24_lesion_dice, brats24_lesion_hd95, brats24_lesion_nsd_0p5, brats24_lesion_nsd_1, brats24_dice]
both_empty: perfect
ranking: {metrics: ["LesionDice_*", "LesionHD95_*"], method: pooled-ranks}
