format: 1
task:
  id: conic22_counts
  kind: regression
  description: CoNIC 2022 task 2, the counts of six types of nuclei in each patch
  modality: histopathology
  anatomy: colon
bundle:
  version: 1
  sources: ["https://github.com/TissueImageAnalytics/CoNIC at c1c4964"]
  departures:
    - If the references have a column of ids, rows are paired by those and not by position.
    - The ranking rule is unconfirmed. The mean R² is the script's only result for this task.
