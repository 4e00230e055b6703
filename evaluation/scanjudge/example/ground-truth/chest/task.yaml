format: 1
task:
  id: chest
  kind: ct_generation
  description: synthetic phantoms, scored with a tiny CLIP that is for the example only
