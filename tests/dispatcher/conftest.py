from registry_fixtures import bare, declare, opaque, plugin, restored_registry  # noqa: F401
