format: 1
task:
  id: histopath_nucleus_seg
  kind: segmentation
  modality: histopathology
  anatomy: nucleus
  mode: 2d
  label_convention: Binary nucleus masks as in the 2018 Data Science Bowl, where 255 marks a nucleus; 1 is accepted too
