"""Any seqio Task or Mixture, in PyTorch."""
