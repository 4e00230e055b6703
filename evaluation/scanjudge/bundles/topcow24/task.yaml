format: 1
task:
  id: topcow24
  kind: segmentation
  description: TopCoW 2024 task 1, the vessels of the circle of Willis
  modality: CTA or MRA
  anatomy: brain
  mode: 3d_volumetric
plugins: [topcow24.py]
bundle:
  version: 1
  sources:
    - >-
      https://github.com/CoWBenchmark/TopCoW_Eval_Metrics at 25ca8399e056e71e3ff6743ac4a47ce28624cb3d,
      topcow24_eval/score_case_task_1_seg.py
  departures:
    - The graph classification and the topology match are left out, of the ranking too.
    - >-
      The script crops each case to a box from a text file. Those files are not read: give each box as a mask,
      roi/<case>. Without them the whole image is scored.
    - HD, and the merged mask's Dice, HD95 and Betti-0 error, are left out.
    - >-
      The ranking rule, the mean position, was read from a copy of the leaderboard (rajpurkarlab/ReX-MLE 477c834). There
      it is over nine columns, of which the bundle has five.
