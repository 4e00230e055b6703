format: 1
task:
  id: midog22
  kind: points
  mode: detection
  modality: histopathology
  description: MIDOG 2022, detection of mitotic figures
bundle:
  version: 1
  sources: ["DeepMicroscopy/MIDOG_evaluation_docker at d4007eb"]
  departures:
    - An image without a usable prediction is refused. The script skips it, so its figures are not counted as missed.
    - A point with another name than the challenge's two is refused. The script takes it for no call.
    - The 1e-6 that the script adds to its fractions is left out.
    - Its AP is not given. Its scores by tumour type need a groups.csv.
