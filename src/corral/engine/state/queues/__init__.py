"""The queue tree, its quotas, and the rules that place an application in it."""
