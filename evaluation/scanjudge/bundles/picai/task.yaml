format: 1
task:
  id: picai
  kind: detection
  modality: MRI
  anatomy: prostate
  description: PI-CAI, detection of clinically significant prostate cancer
bundle:
  version: 1
  sources: ["DIAGNijmegen/picai_eval at 81d6067"]
  departures:
    - A map on another grid than its reference's is refused. picai_eval ignores headers, and pads a map that has too few slices.
    - A confidence above 1 or NaN is refused, and so is a map of more than 10,000 candidates.
    - A case's confidence is always its map's maximum. A likelihood sent beside the map needs a classification task of its own.
