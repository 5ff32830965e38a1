"""The loop IR: for, while, if, load and store. It knows no tensors, no formats and no C."""
