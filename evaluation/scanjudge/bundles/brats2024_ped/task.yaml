format: 1
task:
  id: brats2024_ped
  kind: segmentation
  description: BraTS 2024, paediatric tumours
  modality: MRI
  anatomy: brain
  mode: 3d_volumetric
bundle:
  version: 1
  sources:
    - https://github.com/rachitsaluja/BraTS-2024-Metrics at f1131e340e155908553c226675644a6363b998b7, metrics_PED.py
  departures:
    - The NSD keys are 2025's. The scripts gained them in May 2025, and they are no part of the ranking.
    - The ranking rule is recalled, and was not confirmed from a source.
    - >-
      The whole-region HD95 is left out, as the script takes it from object numbers instead of a mask. So are the
      whole-region NSD, sensitivity and specificity.
