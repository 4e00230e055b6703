format: 1
task:
  id: thoracic_lesion_ct
  kind: segmentation
  modality: CT
  anatomy: thorax
  mode: 3d_volumetric
  label_convention: Medical Segmentation Decathlon Task06 (lung)
