"""Schemas, argument conversion, the registry and the call path."""
