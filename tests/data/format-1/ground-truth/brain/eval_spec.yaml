format: 1
# Every value that a prediction may hold. Give the labels their names.
label_space:
  0: "background"
  1: "1"
  2: "2"
  3: "3"
# What is scored: a name for the key, and the labels that it joins.
eval_regions:
  "1": [1]
  "2": [2]
  "3": [3]
metrics: [dice, hd95]  # dice, iou, hd, hd95, assd, nsd, lesion_dice, lesion_hd95, pq
surface: directed  # as MONAI; pooled is MedPy's, area_weighted is surface-distance's and BraTS 2023's
both_empty: skip  # a region absent from both sides is left out; perfect gives it Dice 1 and distance 0
on_missing: reject  # or worst: a missing or unreadable case takes the worst values
# nsd_tolerance_mm: 1.0  # or one value per region
# penalty_mm: 374  # the distance when one side is empty; by default the grid's diagonal
