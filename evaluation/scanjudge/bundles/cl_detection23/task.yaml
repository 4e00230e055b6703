format: 1
task:
  id: cl_detection23
  kind: points
  mode: landmarks
  modality: X-ray
  anatomy: head
  description: CL-Detection 2023, cephalometric landmarks
bundle:
  version: 1
  sources: ["szuboy/CL-Detection2023 at dc1ce2b"]
  departures:
    - A missing or doubled landmark is refused. The baseline's code has no rule for it.
    - The ranking is ours. The server's code was not found.
