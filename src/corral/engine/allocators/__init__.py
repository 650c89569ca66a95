"""Things with identities, which a pod is given along with its room."""
