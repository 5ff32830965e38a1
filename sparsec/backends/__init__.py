"""What is particular to a target: its printer, its toolchain and its launch."""
