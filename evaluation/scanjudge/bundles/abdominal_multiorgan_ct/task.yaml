format: 1
task:
  id: abdominal_multiorgan_ct
  kind: segmentation
  modality: CT
  anatomy: abdomen
  mode: 3d_volumetric
  label_convention: BTCV (Beyond the Cranial Vault), 13 organs
