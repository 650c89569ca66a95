"""The CEL expressions by which classes and claims select devices."""

from corral.model.cel.selector import DeviceSelector, compile_selector

__all__ = ["DeviceSelector", "compile_selector"]
