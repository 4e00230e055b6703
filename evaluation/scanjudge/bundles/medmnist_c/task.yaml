format: 1
task:
  id: medmnist_c
  kind: medmnist_c
  description: Robustness of a classifier on the twelve MedMNIST+ test sets, under their corruptions at five severities
  label_convention: MedMNIST's class numbers
bundle:
  version: 1
  sources:
    - Di Salvo, Doerrich and Ledig, arXiv:2406.17536
    - francescodisalvo05/medmnistc-api at commit 8acfd27
    - medmnist 3.0.2, for the AUC
  departures:
    - BE and rBE are in percent, as in the paper; the official package writes ratios.
    - The official package stops at one dataset and run. Here seeds are averaged, then datasets with equal weight.
    - The official package has no AUC. MedMNIST's is computed for each severity and averaged.
    - An array of the wrong shape, a missing corruption and NaN scores are refused; the official package scores some.
    - Every threshold is 0.5. Those behind AlexNet's errors are not published.
