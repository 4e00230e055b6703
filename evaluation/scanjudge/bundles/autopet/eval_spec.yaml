format: 1
label_space: {0: background, 1: lesion}
metrics: [dice, fp_volume, fn_volume]
both_empty: perfect
skip_empty_reference: [dice, fn_volume]  # autoPET II has [dice]
connectivity: 18
matching: {rule: overlap}  # one shared voxel spares a whole object
# autoPET III ranks within each centre and tracer: list those subsets in groups.csv, and add `within: <column>`.
ranking: {metrics: {Dice: 0.5, FPVolume: 0.25, FNVolume: 0.25}, tie_break: [Dice]}
