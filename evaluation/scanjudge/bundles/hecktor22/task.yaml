format: 1
task:
  id: hecktor22
  kind: segmentation
  description: HECKTOR 2022, head and neck tumours and nodes in PET/CT
  modality: PET/CT
  anatomy: head and neck
  mode: 3d_volumetric
bundle:
  version: 1
  sources:
    - >-
      https://github.com/voreille/hecktor at 0117ff1304472a4ec29e66919793346066e5cebf,
      notebooks/evaluate_segmentation2022.ipynb
  departures:
    - >-
      A prediction with another spacing is resampled too, by nearest neighbour. The official code requires the
      reference's.
    - A label that no case has on either side scores 1. The official ratio is then undefined.
