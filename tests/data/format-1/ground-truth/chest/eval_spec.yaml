fvd:
  shape:
  - 12
  - 48
  - 48
fid:
  backbone: resnet50
  spacing_mm: 12.0
  shape:
  - 32
  - 32
  - 32
  slice_stride: 16
  max_cases: 2
clip:
  model: local-dir:example-only-clip
  slices: 6
