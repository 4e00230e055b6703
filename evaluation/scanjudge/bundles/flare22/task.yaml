format: 1
task:
  id: flare22
  kind: segmentation
  description: FLARE 2022, 13 abdominal organs in CT
  modality: CT
  anatomy: abdomen
  mode: 3d_volumetric
plugins: [flare22.py]
bundle:
  version: 1
  sources:
    - >-
      https://github.com/JunMa11/FLARE at aad2cc2813d11135d014bf578d4f62cea84ab865,
      FLARE22/Evaluation/FLARE22_DSC_NSD_Eval.py
  departures:
    - Values are not rounded to four decimals.
    - >-
      An aorta, vena cava or oesophagus that the reference has in one slice only is scored in that slice. The script's
      cut leaves nothing of it.
    - Run time and the use of GPU and CPU, which the official ranking includes, are left out.
    - The ranking rule is recalled, and was not confirmed from a source.
