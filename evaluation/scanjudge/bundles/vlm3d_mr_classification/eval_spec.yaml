format: 1
metrics: [auroc, f1, precision, recall, accuracy]
threshold: 0.5
without_probabilities: score
ranking: {metrics: [AUROC]}
labels:
  - cavernous_malformation_cavernoma
  - acute_ischemic_stroke
  - chronic_ischemic_stroke
  - small_vessel_ischemic_disease
  - lacunar_stroke
  - intracranial_hemorrhage
  - intraparenchymal_hemorrhage
  - multiple_sclerosis
  - arachnoid_cyst
  - pineal_cyst
  - brain_tumor
  - head_neck_tumor
  - spine_tumor
  - spinal_degenerative_changes
  - glioma
  - brain_metastasis
  - meningioma
  - intraventricular_tumor
  - pituitary_tumor
  - rathkes_cleft_cyst
  - chiari_malformation
  - cerebral_atrophy
  - brain_mass_effect
  - encephalomalacia_gliosis
  - cerebral_edema
  - cavum_septum_pellucidum
  - mega_cisterna_magna
  - ventriculomegaly
  - hydrocephalus_ex_vacuo
  - craniotomy_craniectomy
  - tumor_resection_cavity
  - postsurgical_changes
