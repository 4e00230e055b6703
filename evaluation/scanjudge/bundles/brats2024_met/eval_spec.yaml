format: 1
extends: _brats2024
label_space: {0: background, 1: NETC, 2: SNFH, 3: ET}
eval_regions: {WT: [1, 2, 3], TC: [1, 3], ET: [3]}
penalty_mm: 374
lesion: {growth: 1, min_volume_mm3: 2}
per_region:
  ET:
    merge_by:
      - {label: 1, growth: 1, min_volume_mm3: 2}
