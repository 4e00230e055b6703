format: 1
task:
  id: brats2024_met
  kind: segmentation
  description: BraTS 2024, brain metastases
  modality: MRI
  anatomy: brain
  mode: 3d_volumetric
bundle:
  version: 2
  sources:
    - https://github.com/rachitsaluja/BraTS-2024-Metrics at 9c2bcf9 (July 2024), metrics_MET.py
  departures:
    - The NSD keys are 2025's. The scripts gained them in May 2025, and they are no part of the ranking.
    - >-
      The regions and the 374 mm were read from that script, which was not run. All else is as in brats2025_met, which
      is compared with the script of May 2025.
    - The ranking rule is recalled, and was not confirmed from a source.
    - >-
      The whole-region HD95 is left out, as the script takes it from object numbers instead of a mask. So are the
      whole-region NSD, sensitivity and specificity.
