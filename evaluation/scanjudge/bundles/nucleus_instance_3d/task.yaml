format: 1
task:
  id: nucleus_instance_3d
  kind: segmentation
  modality: microscopy
  anatomy: nucleus
  mode: 3d_instance
  label_convention: Cell Tracking Challenge masks, with 0 for background and one positive id per object
