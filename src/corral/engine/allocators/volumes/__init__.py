"""Claims, volumes and the work that precedes the binding of a pod that mounts them."""
