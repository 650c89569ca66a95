"""The rules that say where a pod may run, a file each. `fit.py` puts them together."""
