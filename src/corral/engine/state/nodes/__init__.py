"""What is on each node, kept as columns so that one pass judges every node."""
