format: 1
task:
  id: vlm3d_ct_classification
  kind: classification
  mode: multi_label
  modality: CT
  anatomy: chest
  description: VLM3D, 18 abnormalities in chest CT
bundle:
  version: 1
  sources: ["forithmus/VLM3D-Dockers at 25f9c7b"]
  departures:
    - A NaN, a probability outside 0 to 1, and a label that is absent or misspelt are refused. The official code scores them, an absent label as 0, and drops a label with a NaN from the AUROC.
    - Ids that are all digits, ids with dots, a bare list of predictions and a CSV file are scored. The official code fails on them.
    - The keys are flat, as AUROC and AUROC_<label>, and the counts behind CRG are not written.
