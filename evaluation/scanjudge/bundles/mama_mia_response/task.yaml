format: 1
task:
  id: mama_mia_response
  kind: classification
  mode: binary
  description: MAMA-MIA 2025 task 2, complete response to chemotherapy, with fairness across groups
  modality: MRI
  anatomy: breast
bundle:
  version: 1
  sources: ["https://github.com/LidiaGarrucho/MAMA-MIA at bfc321a"]
  departures:
    - A group of responders that are all called so has a true-positive rate of 1. The script gives it 0.
    - The variables come from groups.csv, as the columns `age`, `menopause` and `density`.
    - A missing case is refused, also with `--on-missing worst`, since failing in the best group would pay.
    - >-
      The challenge's rule is kept by which an entry that gives every patient one answer is perfectly fair. Its Score is
      0.75, which an honest entry may not reach, so read BalancedAccuracy beside it.
