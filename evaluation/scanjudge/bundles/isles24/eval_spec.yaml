format: 1
label_space: {0: background, 1: lesion}
metrics: [dice, volume_diff, lesion_count_diff, lesion_f1]
both_empty: perfect
connectivity: 26
matching: {rule: one_to_one, min_iou: 0.2}
ranking: {metrics: [Dice, VolumeDiff, LesionCountDiff, LesionF1], method: pooled-ranks}
