format: 1
task:
  id: synthrad2025
  kind: synthesis
  modality: CT
  description: SynthRAD2025, CT synthesised from MRI or cone-beam CT (the image metrics)
  layout: "{case}/ct"
bundle:
  version: 1
  sources: ["https://github.com/SynthRAD2025/metrics at 0beef65"]
  departures:
    - The dose metrics, and the Dice and HD95 of TotalSegmentator's masks, are not computed.
    - The ranking rule is unconfirmed. The mean of the three ranks is ours.
    - PSNR is at most 100 dB. The official formula has no finite value for an exact match.
    - Sums are taken in float64.
