format: 1
task:
  id: vlm3d_ct_generation_2025
  kind: ct_generation
  modality: CT
  anatomy: thorax
  description: VLM3D's text-to-CT generation task of 2025, with FID on RadImageNet ResNet-50
bundle:
  version: 1
  sources:
    - github.com/forithmus/VLM3D-Dockers, commit 25f9c7b
  departures:
    - A missing case is refused. The official code scores FVD and CLIP on the files that it was given.
    - A set of 4k + 1 cases is refused, as FVD's last chunk has no covariance. The official code drops FVD_CTNet.
    - A volume that is not in Hounsfield units, or holds NaN, is refused. The official code does not check.
    - The Fréchet distance needs no matrix root, so it is never NaN or negative, as the official one can be.
    - Prompts are matched by case id, whatever their file ending.
    - metrics.json has four decimals. The details have every digit.
