format: 1
task:
  id: toothfairy2
  kind: segmentation
  description: ToothFairy2, jaws, canals and teeth in CBCT
  modality: CBCT
  anatomy: jaw
  mode: 3d_volumetric
bundle:
  version: 1
  sources:
    - >-
      https://github.com/AImageLab-zip/ToothFairy at 681e8b0f89f34ba319899e918c8ecafd5556c7de,
      ToothFairy2/evaluation/evaluation.py
  departures:
    - Run time and memory, which break ties in the official ranking, are left out.
    - The quartiles, minimum and maximum over cases are not keys. cases.csv has every case's values.
