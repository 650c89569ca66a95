"""A real Kubernetes control plane on loopback, with simulated nodes and kubelets."""
