format: 1
task:
  id: "robustness"
  kind: medmnist_c  # segmentation, ct_generation or medmnist_c
  required: true  # false lets an entry leave this task out
  # modality: CT
  # anatomy: thorax
