format: 1
task:
  id: panther
  kind: segmentation
  description: PANTHER 2025, pancreatic tumours in MRI
  modality: MRI
  anatomy: pancreas
  mode: 3d_volumetric
bundle:
  version: 1
  sources:
    - >-
      https://github.com/DIAGNijmegen/PANTHER_baseline at 06429322b83891b1ae2c4db230b18e1b0f79659e,
      Evaluation/evaluate_local.py
  departures:
    - >-
      Each axis has its own spacing. The public script swaps those of x and z, so distances differ unless they are
      equal.
    - An empty prediction scores 0 and the grid's diagonal for its own case. The public script ends the whole run there.
    - VolumeRMSE is in mL. The script's is in mm³, a thousand times as much.
    - The ranking rule was read from a copy of the leaderboard (rajpurkarlab/ReX-MLE 477c834).
