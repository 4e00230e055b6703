format: 1
task:
  id: monkey
  kind: points
  mode: detection
  modality: histopathology
  anatomy: kidney
  description: MONKEY, detection of inflammatory cells in kidney biopsies
bundle:
  version: 1
  sources: ["computationalpathologygroup/monkey-challenge at 39ac881"]
  departures:
    - A slide with no prediction of a type counts its references as missed, and its area. The script leaves it out, so silence on a hard slide costs nothing.
    - A slide with no reference of a type counts its false positives. The script drops them.
    - If all confidences are equal, the curve is read from its one point. The script then ignores the recall.
    - FROC, the mean over the three types, and the ranking are ours. The script's precision and recall at 0.4 and 0.9 are not given.
