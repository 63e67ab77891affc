"""The ops. Each is also registered under the same name in `torch.ops.pygraphnlp`."""
