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
