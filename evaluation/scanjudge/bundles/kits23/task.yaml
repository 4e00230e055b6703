format: 1
task:
  id: kits23
  kind: segmentation
  description: KiTS 2023, kidneys, tumours and cysts in CT
  modality: CT
  anatomy: kidney
  mode: 3d_volumetric
bundle:
  version: 1
  sources:
    - https://github.com/neheller/kits23 at c1088353084c17b8882a11db71429e7c022b7785, kits23/evaluation/metrics.py
  departures:
    - Distances use the reference's spacing. The script uses the prediction's, which here must be the same.
