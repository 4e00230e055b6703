format: 1
extends: _brats2024
label_space: {0: background, 1: ET, 2: NETC, 3: CC, 4: ED}
eval_regions: {WT: [1, 2, 3, 4], TC: [1, 2, 3], ET: [1], NETC: [2], CC: [3], ED: [4]}
penalty_mm: 374
lesion: {growth: 5, min_volume_mm3: 10}
