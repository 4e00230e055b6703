"""One file per network. Each has `load(files, device)`, which returns what `measure` calls:

- for FVD, `embed(images, batch_size)`: a volume's slice triplets to one vector;
- for FID, a function from a batch of grey images in [0, 1] to their features;
- for CLIP, an object with `embed_volume`, and the module also has `embed_texts`.
"""
