format: 1
task:
  id: ocelot23
  kind: points
  mode: detection
  modality: histopathology
  description: OCELOT 2023, detection of tumour cells and background cells
bundle:
  version: 1
  sources: ["lunit-io/ocelot23algo at fb1f722"]
  departures:
    - Nothing is rounded before the mean. The script rounds each class's F1 to four decimals.
    - Points of equal confidence choose in the order of their coordinates. The script leaves that order undefined.
    - A class that is marked nowhere is left out of the mean. The script gives it 0.
    - Coordinates need not be whole numbers from 0 to 1023, nor confidences lie from 0 to 1.
