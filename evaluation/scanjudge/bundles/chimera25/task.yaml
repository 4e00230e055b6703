format: 1
task:
  id: chimera25
  kind: regression
  mode: survival
  description: CHIMERA 2025, the time to the recurrence of prostate cancer
  modality: histopathology and MRI
  anatomy: prostate
bundle:
  version: 1
  sources: ["https://github.com/DIAGNijmegen/CHIMERA at 79981b7"]
  departures:
    - A case without a prediction is refused. The script scores only the cases that have a job.
    - A table of all cases is scored too, beside a JSON number for each case.
