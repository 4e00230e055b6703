format: 1
task:
  id: mama_mia_segmentation
  kind: segmentation
  description: MAMA-MIA 2025 task 1, breast tumours in MRI, with fairness across groups
  modality: MRI
  anatomy: breast
  mode: 3d_volumetric
plugins: [mama_mia.py]
bundle:
  version: 1
  sources: ["https://github.com/LidiaGarrucho/MAMA-MIA at bfc321a"]
  departures:
    - As published, the script's ranking score is NaN. The bundle gives what it does with its table indexed by patient.
    - NormHD is at most 1. The script has no cap but gives an empty mask 1, so a distant miss did worse than none.
    - The variables come from groups.csv, as the columns `age`, `menopause` and `density`.
    - A missing case is refused, also with `--on-missing worst`, since failing in the best group would pay.
    - The challenge's rule is kept by which an entry of empty masks is perfectly fair, and has a Score of 0.5.
