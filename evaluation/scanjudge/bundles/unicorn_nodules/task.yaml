format: 1
task:
  id: unicorn_nodules
  kind: points
  mode: detection
  modality: CT
  anatomy: lung
  description: UNICORN 2025, detection of lung nodules
bundle:
  version: 1
  sources: ["DIAGNijmegen/unicorn_eval at 7de3808"]
  departures:
    - From twice the curve's largest rate of false positives on, the sensitivity is the curve's last. The script gives 0 there, even to a perfect entry.
    - The files are tables as LUNA16 has them. UNICORN's own were not seen.
