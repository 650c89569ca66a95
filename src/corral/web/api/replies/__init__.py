"""What /api/v1 sends. The OpenAPI document is generated from these, and the commands read them.

Times are Unix seconds. `cpu` and devices are in thousandths, and other resources in their units.
"""
