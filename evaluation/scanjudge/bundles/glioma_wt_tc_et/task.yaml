format: 1
task:
  id: glioma_wt_tc_et
  kind: segmentation
  modality: MRI
  anatomy: brain
  mode: 3d_volumetric
  label_convention: BraTS 2023 glioma
