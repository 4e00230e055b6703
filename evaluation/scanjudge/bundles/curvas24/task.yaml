format: 1
task:
  id: curvas24
  kind: segmentation
  description: CURVAS 2024, pancreas, kidneys and liver in CT against three raters, with calibration
  modality: CT
  anatomy: abdomen
  mode: 3d_volumetric
  layout: "{case}/annotation_{rater}"
plugins: [curvas.py]
bundle:
  version: 1
  sources: ["https://github.com/SYCAI-Technologies/curvas-challenge at 86cfbeb"]
  departures:
    - The file names, the means over organs, raters and cases, and the ranking are ours. The repository has only the metrics.
    - Dice is of the volume. As published, the script takes rows for channels, and so averages the Dice of single rows.
    - The images are not cropped to where the CT is above 0. For that, give the box as a mask, `roi/<case>`.
    - Probabilities outside 0 to 1, or that add up to more than 1, are refused. The script then takes all for logits.
    - CRPS is in mL. Where the raters' volumes are equal it is the distance from them; the script has no value.
    - An organ without a consensus is left out of Confidence and CRPS and, unless it is predicted, of Dice.
