format: 1
task:
  id: "brain"
  kind: segmentation  # segmentation, ct_generation or medmnist_c
  mode: 3d_volumetric  # 3d_volumetric, 2d, 3d_instance or 2d_instance
  required: true  # false lets an entry leave this task out
  # modality: CT
  # anatomy: thorax
