format: 1
task:
  id: isles22
  kind: segmentation
  description: ISLES 2022, stroke lesions in MRI
  modality: MRI
  anatomy: brain
  mode: 3d_volumetric
bundle:
  version: 1
  sources:
    - https://github.com/ezequieldlrosa/isles22 at 31b7c8c29ab08180ed9f55c79a66c00e1ff3bdc0, utils/eval_utils.py
  departures:
    - >-
      The ranking rule is recalled, and the challenge's own document was not found. A copy of the leaderboard
      (rajpurkarlab/ReX-MLE 477c834) shows the mean position of the means instead, which is
      `ranking: {method: aggregate-then-rank}`.
