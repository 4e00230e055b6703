format: 1
label_space: {
  0: background, 1: Liver, 2: RK, 3: Spleen, 4: Pancreas, 5: Aorta, 6: IVC, 7: RAG, 8: LAG, 9: Gallbladder,
  10: Esophagus, 11: Stomach, 12: Duodenum, 13: LK
}
metrics: [flare_dice, flare_nsd]
both_empty: perfect
surface: area_weighted
nsd_tolerance_mm: {
  Liver: 5, RK: 3, Spleen: 3, Pancreas: 5, Aorta: 2, IVC: 2, RAG: 2, LAG: 2, Gallbladder: 2, Esophagus: 3, Stomach: 5,
  Duodenum: 7, LK: 3
}
per_region:
  Aorta: {cut_to_reference: true}
  IVC: {cut_to_reference: true}
  Esophagus: {cut_to_reference: true}
ranking: {metrics: [Dice, NSD], method: pooled-ranks}
