task:
  kind: ct_generation
