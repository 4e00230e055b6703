format: 1
metrics: [auroc, f1, precision, recall, accuracy, crg]
threshold: 0.5
without_probabilities: score
ranking: {metrics: [CRG]}
labels:
  - Medical material
  - Arterial wall calcification
  - Cardiomegaly
  - Pericardial effusion
  - Coronary artery wall calcification
  - Hiatal hernia
  - Lymphadenopathy
  - Emphysema
  - Atelectasis
  - Lung nodule
  - Lung opacity
  - Pulmonary fibrotic sequela
  - Pleural effusion
  - Mosaic attenuation pattern
  - Peribronchial thickening
  - Consolidation
  - Bronchiectasis
  - Interlobular septal thickening
