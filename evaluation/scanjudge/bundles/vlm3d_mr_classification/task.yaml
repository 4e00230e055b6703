format: 1
task:
  id: vlm3d_mr_classification
  kind: classification
  mode: multi_label
  modality: MRI
  anatomy: brain
  description: VLM3D, 32 abnormalities in brain MRI
bundle:
  version: 1
  sources: ["forithmus/VLM3D-Dockers at fe01e87, which was read and not run; the values come from its CT scripts at 25f9c7b with these labels"]
  departures:
    - A NaN, a probability outside 0 to 1, and a label that is absent or misspelt are refused. The official code scores them, an absent label as 0, and drops a label with a NaN from the AUROC.
    - Ids that are all digits, ids with dots, a bare list of predictions and a CSV file are scored. The official code fails on them.
    - The keys are flat, as AUROC and AUROC_<label>.
