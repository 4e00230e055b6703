format: 1
task:
  id: brain
  kind: segmentation
  mode: 3d_volumetric
