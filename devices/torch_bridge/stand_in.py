"""Classes that go by the name of one of torch's, whose own constructors and methods cannot be changed."""


class StandIn(type):
    """A class that sets `stands_for` answers `isinstance` and `issubclass` as that one does. Its subclasses do not."""

    def __instancecheck__(cls, instance: object) -> bool:
        return issubclass(type(instance), cls)

    def __subclasscheck__(cls, other: type) -> bool:
        original = vars(cls).get("stands_for")
        return issubclass(other, original) if original else super().__subclasscheck__(other)
