"""Drop-in layers for those of pytorch-crf and PyTorch Geometric."""
