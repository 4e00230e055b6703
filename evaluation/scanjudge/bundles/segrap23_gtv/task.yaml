format: 1
task:
  id: segrap23_gtv
  kind: segmentation
  description: SegRap 2023 task 2, nasopharyngeal tumours and nodes in CT
  modality: CT
  anatomy: head and neck
  mode: 3d_volumetric
bundle:
  version: 1
  sources: ["https://github.com/HiLab-git/SegRap2023 at df22ceb"]
  departures:
    - A missing patient is refused. The official script scores only the patients that were sent.
    - No case's value is rounded. The official script rounds each to four decimals.
    - The ranking rule is unconfirmed. The mean of the two ranks is ours.
