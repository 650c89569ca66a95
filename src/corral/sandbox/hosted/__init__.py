"""Local commands that run as the pods of Deployments, with logs and forwarded ports."""
