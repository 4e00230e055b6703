format: 1
task:
  id: hnts_mrg24
  kind: segmentation
  description: HNTS-MRG 2024, head and neck tumours and nodes in MRI for radiotherapy
  modality: MRI
  anatomy: head and neck
  mode: 3d_volumetric
bundle:
  version: 1
  sources: ["https://github.com/kwahid/HNTSMRG_2024 at baaea52"]
  departures:
    - A prediction with another spacing is resampled too, by nearest neighbour. The official code refuses it.
    - A label that no case has on either side scores 1. The official ratio is then undefined.
