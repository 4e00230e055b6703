format: 1
task:
  kind: segmentation
  description: What the tracks of BraTS 2024 share
plugins: [brats2024.py]
