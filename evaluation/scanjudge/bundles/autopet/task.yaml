format: 1
task:
  id: autopet
  kind: segmentation
  description: autoPET I to III, tumour lesions in whole-body PET/CT
  modality: PET/CT
  anatomy: whole body
  mode: 3d_volumetric
bundle:
  version: 1
  sources:
    - https://github.com/lab-midas/autoPET at 468179b78ccbefde251bee0a152d9194fc64d5d3, val_script.py
    - The challenge's site, for empty references and the ranking
  departures:
    - >-
      A case with an empty reference counts in FPVolume only, as on the leaderboards of autoPET I and III. The script
      gives it Dice 0, or NaN if the prediction is empty too.
    - Volumes use the reference's spacing. The script uses the prediction's, which here must be the same.
