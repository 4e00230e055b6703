format: 1
protocol: standard
# Small grids, so that the example is quick. A real challenge should keep the defaults.
fvd: {backbone: ctnet_imagenet, shape: [36, 96, 96]}
fid: {backbone: resnet50, spacing_mm: 6.0, shape: [64, 64, 64], slice_stride: 3}
# For the example only: this model has seen nothing but these phantoms.
clip: {model: "local-dir:example-only-clip", slices: 6}
