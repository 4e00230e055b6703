format: 1
task:
  id: lumir24
  kind: registration
  modality: MR
  anatomy: brain
  description: LUMIR 2024, unsupervised registration of brain MRI
bundle:
  version: 1
  sources: ["JHU-MedImage-Reg/LUMIR_L2R at 9b88e63"]
  departures:
    - A field with NaN is refused.
    - A label or a landmark that the warp loses has the image's diagonal as its distance. Officially it is infinite or NaN.
    - A landmark that the moving image lacks is left out.
    - Fields in float64 are rounded to float32, and may be .npz files too.
    - The keys are means; the quantile 30 is not given. The ranking's rule is unconfirmed, so none is set.
