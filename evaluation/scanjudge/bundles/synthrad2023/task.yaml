format: 1
task:
  id: synthrad2023
  kind: synthesis
  modality: CT
  description: SynthRAD2023, CT synthesised from MRI or cone-beam CT (the image metrics)
bundle:
  version: 1
  sources: ["SynthRAD2023/metrics at 3200007", "SynthRAD2023/ranking at 44f4285"]
  departures:
    - The dose metrics are not computed, so the ranking sums MAE, PSNR and SSIM only.
    - PSNR is at most 100 dB. The official formula has no finite value for an exact match.
    - Sums are taken in float64.
