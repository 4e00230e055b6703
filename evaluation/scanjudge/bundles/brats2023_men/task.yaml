format: 1
task:
  id: brats2023_men
  kind: segmentation
  description: BraTS 2023, meningioma
  modality: MRI
  anatomy: brain
  mode: 3d_volumetric
bundle:
  version: 1
  sources:
    - https://github.com/rachitsaluja/BraTS-2023-Metrics at 43c905242b2eecf421d4ab2da7af8ece9777d322, metrics.py
  departures:
    - The ranking rule is recalled, and was not confirmed from a source.
    - The track's growth and smallest lesion were read from the script. No official values were compared.
    - Sensitivity and specificity are not among the metrics. Add them by name to have them.
