format: 1
task:
  id: robustness
  kind: medmnist_c
