"""Finds a user's groups in the operating system or in LDAP, without blocking the event loop."""

from corral.service.groups.resolver import GroupResolver, open_group_resolver

__all__ = ["GroupResolver", "open_group_resolver"]
