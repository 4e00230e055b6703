format: 1
extends: _brats2024
label_space: {0: background, 1: NETC, 2: SNFH, 3: ET, 4: RC}
eval_regions: {WT: [1, 2, 3], TC: [1, 3], NETC: [1], SNFH: [2], ET: [3], RC: [4]}
penalty_mm: 337
lesion: {growth: 3, min_volume_mm3: 20}
per_region:
  NETC:
    lesion: {growth: 5}
    merge_by:
      - {label: 3, growth: 3, min_volume_mm3: 10}
      - {label: 4, growth: 5, min_volume_mm3: 20}
  SNFH:  # the script seems meant to grow it by 5, but misspells its name
    merge_by:
      - {label: 3, growth: 3, min_volume_mm3: 10}
      - {label: 4, growth: 5, min_volume_mm3: 20}
      - {label: 1, growth: 5, min_volume_mm3: 20}
  ET:
    lesion: {min_volume_mm3: 10}
    merge_by:
      - {label: 1, growth: 5, min_volume_mm3: 20}
      - {label: 4, growth: 5, min_volume_mm3: 20}
  RC:
    lesion: {growth: 5}
    merge_by:
      - {label: 3, growth: 3, min_volume_mm3: 10}
      - {label: 1, growth: 5, min_volume_mm3: 20}
