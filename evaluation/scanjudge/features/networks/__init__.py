"""The torch definition of each built-in network, and its export. Scoring on a CPU imports none of this.

A network's builder returns its `Part`s by name. Most have one, `images`, from a batch of images in [0, 1] to their
features. A CLIP model has a module of its own, with `build(files)` and `embed_texts(files, device, texts)`.
"""
