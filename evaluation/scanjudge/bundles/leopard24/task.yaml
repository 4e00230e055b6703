format: 1
task:
  id: leopard24
  kind: regression
  mode: survival
  description: LEOPARD 2024, the time to the biochemical recurrence of prostate cancer
  modality: histopathology
  anatomy: prostate
bundle:
  version: 1
  sources: ["https://github.com/DIAGNijmegen/leopard-challenge at 8dbee89"]
  departures:
    - The source is the study's analysis code. The challenge's container was not seen.
    - The references are one table for all cohorts, and groups.csv gives each case its `cohort`.
    - A missing case is refused. The study leaves that case's whole cohort out of the team's mean.
    - Intervals are scanjudge's, and not percentiles of the resamples.
