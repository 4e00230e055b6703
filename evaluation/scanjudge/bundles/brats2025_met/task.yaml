format: 1
task:
  id: brats2025_met
  kind: segmentation
  description: BraTS 2025, brain metastases
  modality: MRI
  anatomy: brain
  mode: 3d_volumetric
bundle:
  version: 1
  sources:
    - https://github.com/rachitsaluja/BraTS-2024-Metrics at f1131e340e155908553c226675644a6363b998b7, metrics_MET.py
  departures:
    - The ranking rule is recalled, and was not confirmed from a source.
    - >-
      The whole-region HD95 is left out, as the script takes it from object numbers instead of a mask. So are the
      whole-region NSD, sensitivity and specificity.
