"""The `t5torchdata` command."""
