format: 1
task:
  id: isles24
  kind: segmentation
  description: ISLES 2024, the final infarct from acute CT
  modality: CT
  anatomy: brain
  mode: 3d_volumetric
bundle:
  version: 1
  sources:
    - https://github.com/ezequieldlrosa/isles24 at 94b34863a099a8aeae6cf9b989c78ff2c767b80e, utils/eval_utils.py
  departures:
    - The ranking rule is recalled, and was not confirmed from a source.
    - >-
      The IoU of 0.2 dates from December 2025. The script of 2024 (34c6637) used panoptica's default, 0.5, and which of
      the two scored the challenge is unknown. For that one, set `matching: {min_iou: 0.5}`.
