format: 1
label_space: {0: background, 1: lesion}
metrics: [dice, volume_diff, lesion_count_diff, lesion_f1]
both_empty: perfect
connectivity: 26
matching: {rule: overlap}  # one shared voxel finds a lesion, and one prediction can find several
ranking: {metrics: [Dice, VolumeDiff, LesionCountDiff, LesionF1], method: pooled-ranks}
