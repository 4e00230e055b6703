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
    - The ranking rule is recalled, and was not confirmed from a source.
