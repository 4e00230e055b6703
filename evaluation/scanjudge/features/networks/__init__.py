"""The torch definition of each built-in network, and its export. Scoring on a CPU imports none of this.

A network's module has `build(files)`, which returns its `Part`s by name. Most have one, `images`, from a batch of
images in [0, 1] to their features. A CLIP model's module also has `embed_texts(files, device, texts)`.
"""
