format: 1
task:
  id: liver_lesion_ct
  kind: segmentation
  modality: CT
  anatomy: liver
  mode: 3d_volumetric
  label_convention: LiTS and Medical Segmentation Decathlon Task03
