format: 1
task:
  id: learn2reg
  kind: registration
  description: Learn2Reg, any of its tasks that has an evaluation_config.json
bundle:
  version: 1
  sources: ["MDL-UzL/L2R at 8847509"]
  departures:
    - A field with NaN is refused, and so is a pair that has both an .npz and a .nii.gz file.
    - A label that the warp loses has the image's diagonal as its HD95, which officially is infinite.
    - A mask that masked_evaluation needs must be there. The official code goes on without it.
    - A task that lists both landmarks and keypoints gets the TRE of the landmarks.
    - Fields in float64 are rounded to float32, and may have their components first.
    - The keys are means. The quantile 30 is not given, nor num_foldings, which officially is always 0.
    - The ranking weighs all keys alike. Each task's own factors, such as its hardest landmarks, are not applied.
