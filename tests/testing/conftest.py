from testing.fixtures import plant, restored_registry  # noqa: F401
