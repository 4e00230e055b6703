format: 1
task:
  id: conic22
  kind: segmentation
  description: CoNIC 2022 task 1, nuclei of six types in patches of colon tissue
  modality: histopathology
  anatomy: colon
  mode: 2d_instance
bundle:
  version: 1
  sources: ["https://github.com/TissueImageAnalytics/CoNIC at c1c4964"]
  departures:
    - A patch without any background is scored. The official script fails on it.
    - A type outside 0 to 6 is refused.
    - Nothing is added to a denominator. The official script adds 1e-6.
    - The ranking rule is unconfirmed. mPQ, the script's mPQ+, is its only result over the types.
